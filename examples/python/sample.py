"""What the examples share: made-up notes, and a check of the plan.

Every example connects through PGHOST, PGUSER and PGDATABASE, to a scratch database that has
the extensions vector and pg_decay.
"""

import random
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

DIMENSIONS = 384

CREATE_NOTES = """
CREATE TABLE notes (body text, note_type text, ts timestamptz, embedding vector(384));
CREATE INDEX ON notes USING decay (note_type, ts, embedding);
"""


class Note(NamedTuple):
    body: str
    note_type: str
    ts: datetime
    embedding: list[float]


def ago(hours: float) -> datetime:
    return datetime.now(UTC) - timedelta(hours=hours)


def embed(text: str) -> list[float]:
    """Stands in for a model: texts that share words get similar vectors."""
    words = [random.Random(word) for word in text.split()]
    return [sum(word.gauss() for word in words) for _ in range(DIMENSIONS)]


QUESTION = "patient anxious"


def notes() -> list[Note]:
    """The best match for QUESTION is four months old, and "patient anxious crisis" is new."""
    texts = [(f"entry{number}", "admin", 100.0 + number) for number in range(1500)]
    texts += [(QUESTION, "therapy_note", 120 * 24), (f"{QUESTION} crisis", "acute_event", 1.5)]
    return [Note(body, kind, ago(hours), embed(body)) for body, kind, hours in texts]


def confirm(plan: Iterable[str], bodies: list[str]) -> None:
    """Checks that the index served the query, and that the crisis came out on top."""
    text = "\n".join(plan)
    assert "Custom Scan (DecayScan)" in text, text
    assert "crisis" in bodies[0], bodies
    print(*bodies, sep="\n")
