"""Made-up notes of a ward with real embeddings, and their true ranking, worked out in Python."""

import random
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from langchain_core.embeddings import Embeddings
from llama_index.core.embeddings import BaseEmbedding

from minilm import embed

NOW = datetime.now(UTC).replace(microsecond=0)
QUESTION = "Is the patient anxious, and what should staff do?"
THERAPY = "Therapy session: the patient is anxious; staff should reassure."
CRISIS = "Patient in crisis: panic attack and severe anxiety, staff called."
# The database of the tests has these. Other types have the default of 48 hours.
HALF_LIVES = {"acute_event": 6, "sleep_log": 72, "protocol": 2160}


class Note(NamedTuple):
    text: str
    time: datetime
    # All but the time, which each test stores in its own way.
    metadata: dict[str, Any]


def _notes() -> list[Note]:
    rng = random.Random(1)
    people = ["The nurse", "A visitor", "The night porter", "The resident", "The pharmacist"]
    acts = ["asked about", "signed for", "complained about", "cancelled", "checked", "paid for"]
    things = ["the invoice", "a new mattress", "the lunch menu", "the insulin", "a garden walk"]
    things += ["the fire drill", "an X-ray", "the laundry", "a sleeping pill", "the heating"]
    # Each sentence is used for several notes, which spares the model most of its work.
    texts = [" ".join(words) for words in product(people, acts, things)] * 5
    aged = [(text, rng.uniform(20, 9000), rng.choice([*HALF_LIVES, "admin"])) for text in texts]
    aged += [(THERAPY, 120 * 24, "therapy"), (CRISIS, 1.5, "acute_event")]
    return [
        Note(
            text,
            NOW - timedelta(seconds=round(hours * 3600)),
            {
                "number": number,
                "type": note_type,
                "user_id": rng.choice(["ann", "o'brien", "007", "7"]),
                "ward": number % 3,
                "tags": rng.sample(["day", "night", "urgent"], 2),
            },
        )
        for number, (text, hours, note_type) in enumerate(aged)
    ]


NOTES = _notes()


def best(
    k: int,
    passes: Callable[[dict[str, Any]], bool] = lambda _: True,
    *,
    alpha: float = 0.6,
    half_lives: dict[str, int] = HALF_LIVES,
    time: Callable[[Note], datetime] = lambda note: note.time,
) -> dict[int, float]:
    """The numbers and scores of the top `k` notes for QUESTION at NOW, best first."""

    def score(note: Note) -> float:
        hours = (NOW - time(note)) / timedelta(hours=1)
        recency: float = 0.5 ** (hours / half_lives.get(note.metadata["type"], 48))
        return alpha * float(np.dot(embed(note.text), embed(QUESTION))) + (1 - alpha) * recency

    scores = {note.metadata["number"]: score(note) for note in NOTES if passes(note.metadata)}
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:k])


def assert_ranking(found: list[tuple[int, float]], k: int, *args: Any, **kwargs: Any) -> None:
    """Asserts that these numbers and scores are those of `best`. Notes that tie may swap."""
    truth = best(len(NOTES), *args, **kwargs)
    assert len(dict(found)) == k
    scores = [score for _, score in found]
    # pgvector computes in single precision.
    assert np.allclose(scores, list(truth.values())[:k], rtol=0, atol=1e-5)
    assert np.allclose(scores, [truth[number] for number, _ in found], rtol=0, atol=1e-5)


class LangChainModel(Embeddings):
    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [embed(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return embed(text)


class LlamaIndexModel(BaseEmbedding):
    def _get_text_embedding(self, text: str) -> list[float]:
        return embed(text)

    def _get_query_embedding(self, query: str) -> list[float]:
        return embed(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return embed(query)
