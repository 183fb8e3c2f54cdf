"""A pinned test as a download, which finds the agent from wherever it is unpacked."""

import json
import os
import re
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from backtrail.engine.replay.pinning import Pinned
from backtrail.engine.replay.results import FINDINGS

_HERE = "HERE = Path(__file__).parent\n"
_FIND_APP = """# The agent's file: in the project that holds this test, or else where it was pinned.
PLACES = [folder / {within} for folder in (HERE, *HERE.parents)]
APP = next(filter(Path.is_file, PLACES), {whole})
"""


def archive(pinned: Pinned, app: str) -> bytes:
    """Return a zip file of the test and its fixture."""
    test, (source, _, name) = pinned.test, app.rpartition(":")
    if source.endswith(".py"):
        whole = Path(source).resolve()
        paths = {"within": Path(os.path.relpath(whole)), "whole": whole}
        literals = {key: json.dumps(p.as_posix(), ensure_ascii=False) for key, p in paths.items()}
        test = re.sub(r'".*\.py:.*"', lambda _: f'f"{{APP}}:{name}"', test, count=1)
        test = test.replace(_HERE, _HERE + _FIND_APP.format(**literals), 1)
    with ZipFile(content := BytesIO(), "w", ZIP_DEFLATED) as files:
        files.writestr(pinned.test_file.name, test)
        files.write(pinned.fixture, pinned.fixture.name)
    return content.getvalue()


def verdict(pinned: Pinned) -> str:
    """Say whether the test passes."""
    if pinned.passes:
        return "Pinned. The test passes with the code that the console has loaded."
    if pinned.replay.finding == "unverified":
        return "Pinned. The test is skipped, since the record cannot tell whether the fix works."
    why = FINDINGS[pinned.replay.finding] if pinned.replay.finding else "the replay differs"
    return f"Pinned. The test fails with the code that the console has loaded: {why}."
