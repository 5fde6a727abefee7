"""The `note` column of the tables: one encoder, and one decoder."""

from collections.abc import Sequence
from enum import Enum

# The cause stored with a sound fit whose posterior has several modes, each of which was given its weight.
SEVERAL_MODES = "several modes"


class Note(Enum):
    """The notes that change how a figure is read, each with the words that open it in a table."""

    UNRELIABLE = "unreliable: "  # the reasons are those of diagnostics.performance.Unreliable
    NOT_TAKEN = "not taken in trials stopped by "  # it says what a rate means, and casts no doubt on it


def not_taken(stops: Sequence[str]) -> str:
    """Write the note on a decision that was not taken in the trials which these rules stopped."""
    rules = " or ".join(f"`{name}`" for name in stops)
    return f"{Note.NOT_TAKEN.value}{rules}, which count as no"


def joined(*notes: str) -> str:
    """Write several notes, any of which may be empty, as one entry of the column."""
    return "; ".join(filter(None, notes))


def notes_in(text: str) -> set[Note]:
    """Decode an entry of the column."""
    clauses = text.split("; ")
    return {note for note in Note if any(clause.startswith(note.value) for clause in clauses)}
