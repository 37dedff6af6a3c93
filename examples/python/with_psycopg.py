"""psycopg 3, from text to answer with real MiniLM embeddings."""

import numpy as np
import onnxruntime
import psycopg
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from pgvector.psycopg import register_vector
from tokenizers import Tokenizer

from sample import CREATE_NOTES, ago, confirm

MODEL = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(text: str) -> NDArray[np.float32]:
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    vector: NDArray[np.float32] = model.run(None, inputs)[0][0].mean(axis=0)
    return vector


NOTES = [
    ("Therapy session: the patient is anxious; staff should reassure.", "therapy_note", 120 * 24),
    ("Patient in crisis: panic attack and severe anxiety, staff called.", "acute_event", 1.5),
    *((f"Invoice {day} went to the billing office.", "admin", day * 24) for day in range(2, 300)),
]

SEARCH = """
SELECT body FROM notes
ORDER BY decay_score(1 - (embedding <=> %s), ts, note_type) DESC LIMIT 3
"""

with psycopg.connect() as connection:
    register_vector(connection)
    connection.execute(CREATE_NOTES)
    connection.cursor().executemany(
        "INSERT INTO notes VALUES (%s, %s, %s, %s)",
        [(body, kind, ago(hours), embed(body)) for body, kind, hours in NOTES],
    )
    connection.execute("ANALYZE notes")

    question = [embed("Is the patient anxious, and what should staff do?")]
    bodies = [body for (body,) in connection.execute(SEARCH, question)]
    confirm((line for (line,) in connection.execute("EXPLAIN " + SEARCH, question)), bodies)
