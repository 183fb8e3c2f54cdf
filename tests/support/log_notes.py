"""Commits whose events are plain texts."""

from backtrail.events import START, Message
from backtrail.events.commit import encode_event


def notes(*texts):
    return [encode_event(Message(at=1.0, text=text)) for text in texts]


async def texts(log, journal, after=START):
    return [event.text for event in (await log.read(journal, after)).events]


async def fill(log, journal, count):
    """Append "0", "1" and so on, one a commit. Return the end before any, and after each."""
    ends = [START]
    for number in range(count):
        ends.append(await log.append(journal, ends[-1], notes(str(number))))
    return ends
