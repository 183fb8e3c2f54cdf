"""Fetches Debian unstable's nats-server, so that tests can run on the newest release too.

BACKTRAIL_NATS_SERVER=$(python tests/support/newer_nats.py FOLDER) pytest ...

It prints the program's path. apt takes it from the system's own mirror, and checks its signature.
"""

import sys
from dataclasses import replace
from pathlib import Path

if __name__ == "__main__":
    del sys.path[0]  # this folder's nats.py would hide the library
    from backtrail.engine.server import install

    target = Path(sys.argv[1]).absolute() / "nats-server"
    if not target.exists():
        install.download(replace(install.ARCHIVES["debian"], suites=("unstable",)), target)
    print(target)
