"""psycopg 3, from text to answer with real MiniLM embeddings."""

import numpy as np
import psycopg
from pgvector.psycopg import register_vector

from minilm import embed
from sample import CREATE_NOTES, ago, confirm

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
        [(body, kind, ago(hours), np.array(embed(body))) for body, kind, hours in NOTES],
    )
    connection.execute("ANALYZE notes")

    question = [np.array(embed("Is the patient anxious, and what should staff do?"))]
    bodies = [body for (body,) in connection.execute(SEARCH, question)]
    confirm((line for (line,) in connection.execute("EXPLAIN " + SEARCH, question)), bodies)
