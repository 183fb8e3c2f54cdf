"""The program that each process of the pool runs."""

import asyncio
import inspect
import os
import pickle
import sys
from contextlib import suppress
from functools import reduce
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from backtrail.tools.classify import Failure, classify
from backtrail.tools.errors import ToolError
from backtrail.tools.tool import Tool


def find_function(module: str, qualified_name: str) -> Any:
    """Import a function by name. For a tool, return the plain function inside it."""
    found: Any = reduce(getattr, qualified_name.split("."), import_module(module))
    return found.__wrapped__ if isinstance(found, Tool) else found  # type: ignore[attr-defined]


def _serve(parent: Connection) -> None:
    with suppress(EOFError, ConnectionError):  # the parent has ended
        while True:
            reply = _perform(parent.recv_bytes())
            sys.stdout.flush()  # the process will be killed, not asked to exit
            parent.send(reply)


def _perform(request: bytes) -> tuple[bytes, Failure | None]:
    try:
        sys.path[:], call = pickle.loads(request)
        target, kwargs = pickle.loads(call)
        result = (find_function(*target) if isinstance(target, tuple) else target)(**kwargs)
        return _pickled(asyncio.run(result) if inspect.iscoroutine(result) else result), None
    except BaseException as error:
        with suppress(Exception):
            if isinstance(error, Exception):  # SystemExit must not be raised in the parent
                return cloudpickle.dumps(error), classify(error)
        return pickle.dumps(None), classify(error)


def _pickled(result: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(result))
    except Exception as error:
        message = f"The result cannot leave the tool's process: {error}"
        raise ToolError(message, "bad_output", happened=True) from error


if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    _serve(Connection(descriptor))
