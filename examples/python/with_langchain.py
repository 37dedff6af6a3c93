"""Ranks a langchain-postgres store that is already filled."""

import psycopg
from langchain_core.embeddings import Embeddings
from langchain_postgres import PGVector

from sample import QUESTION, confirm, embed, notes


class SampleEmbeddings(Embeddings):
    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [embed(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return embed(text)


store = PGVector(SampleEmbeddings(), connection="postgresql+psycopg://", collection_name="ward")
store.add_texts(
    [note.body for note in notes()],
    [{"type": note.note_type, "created_at": note.ts.isoformat()} for note in notes()],
)

INDEX = """
CREATE INDEX ON langchain_pg_embedding (
    collection_id, (cmetadata ->> 'type'),
    decay_timestamp(cmetadata ->> 'created_at'), decay_sketch(embedding));
ANALYZE langchain_pg_embedding;
"""

SEARCH = """
SELECT document FROM langchain_pg_embedding
WHERE collection_id = (SELECT uuid FROM langchain_pg_collection WHERE name = %s)
ORDER BY decay_score(1 - (embedding <=> %s::vector),
    decay_timestamp(cmetadata ->> 'created_at'), cmetadata ->> 'type') DESC
LIMIT 3
"""

with psycopg.connect() as connection:
    connection.execute(INDEX)
    arguments = ("ward", store.embeddings.embed_query(QUESTION))
    bodies = [body for (body,) in connection.execute(SEARCH, arguments)]
    confirm((line for (line,) in connection.execute("EXPLAIN " + SEARCH, arguments)), bodies)
