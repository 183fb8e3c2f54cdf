"""Backtrail runs LLM agents on an event log.

Names are imported on first use, so that the command line and a bare import stay quick.
`__init__.pyi` lists them, for both type checkers and the loader.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
