"""A small assistant. With OPENAI_API_KEY set, or OPENAI_BASE_URL for a local server:

backtrail run examples/assistant.py:assistant "Split 84.50 three ways, and note my share"
"""

from pathlib import Path

from backtrail import Agent, calculator, clock, tool


@tool
def save_note(text: str) -> str:
    """Add a line to the user's notes."""
    with Path("notes.txt").open("a", encoding="utf-8") as notes:
        print(text, file=notes)
    return "Saved."


assistant = Agent(
    "assistant",
    model="openai-chat:gpt-5-mini",
    instructions="Answer briefly. Use the calculator for arithmetic, and the clock for dates.",
    tools=[calculator, clock, save_note],
)
