"""Ranks a LlamaIndex store that is already filled."""

import psycopg
from llama_index.core.schema import TextNode
from llama_index.vector_stores.postgres import PGVectorStore

from sample import DIMENSIONS, QUESTION, confirm, embed, notes

store = PGVectorStore(
    connection_string="postgresql+psycopg2://",
    async_connection_string="postgresql+asyncpg://",
    table_name="ward",
    embed_dim=DIMENSIONS,
)
store.add(
    [
        TextNode(text=body, embedding=vector, metadata={"type": kind, "created_at": ts.timestamp()})
        for body, kind, ts, vector in notes()
    ]
)

INDEX = """
CREATE INDEX ON data_ward (
    (metadata_ ->> 'type'), decay_timestamp(metadata_ ->> 'created_at'), decay_sketch(embedding));
ANALYZE data_ward;
"""

SEARCH = """
SELECT text FROM data_ward
ORDER BY decay_score(1 - (embedding <=> %s::vector),
    decay_timestamp(metadata_ ->> 'created_at'), metadata_ ->> 'type') DESC
LIMIT 3
"""

with psycopg.connect() as connection:
    connection.execute(INDEX)
    question = [embed(QUESTION)]
    bodies = [body for (body,) in connection.execute(SEARCH, question)]
    confirm((line for (line,) in connection.execute("EXPLAIN " + SEARCH, question)), bodies)
