"""What an import did."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from backtrail.engine.importers.scanner import TOO_DEEP
from backtrail.errors import InvalidInput

MAX_LISTED = 100


@dataclass
class Example:
    """A new run in brief, to check that its file was read rightly."""

    id: str
    agent: str
    started_at: str
    tool_calls: int
    input: str


@dataclass
class ImportSummary:
    """What an import added, skipped and refused."""

    added: int = 0
    """New runs. The counts down to `tool_errors` are of these."""
    completed: int = 0
    failed: int = 0
    unknown: int = 0
    tool_calls: int = 0
    tool_errors: int = 0
    already_there: int = 0
    extended: int = 0
    """Runs whose beginning was already there."""
    graded: int = 0
    """Runs that were already there, and were given an outcome."""
    events: int = 0
    formats: dict[str, int] = field(default_factory=dict)
    """How many runs were read in each format."""
    examples: list[Example] = field(default_factory=list)
    """The first few new runs."""
    import_id: str = ""
    """What takes this import back. Empty if it changed no run, and in a dry run."""
    dry_run: bool = False
    refused: int = 0
    problems: list[str] = field(default_factory=list)
    """The place and the cause of the first `MAX_LISTED` refusals."""
    notes: dict[str, int] = field(default_factory=dict)
    """What was not understood or had to be decided, and how many times."""

    def refuse(self, place: str, reason: str) -> None:
        self.refused += 1
        if len(self.problems) < MAX_LISTED:
            self.problems.append(f"{place}: {reason}")

    def note(self, text: str, times: int = 1) -> None:
        if text not in self.notes and len(self.notes) >= MAX_LISTED:
            text = "other things were not understood"
        self.notes[text] = self.notes.get(text, 0) + times

    @contextmanager
    def refusing(self, place: str) -> Iterator[None]:
        """Bad input inside the block costs only the record at `place`."""
        try:
            yield
        except InvalidInput as error:
            self.refuse(place, str(error))
        except RecursionError:
            self.refuse(place, TOO_DEEP)
