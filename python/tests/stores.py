"""Real stores of each kind, in the database that PGHOST, PGUSER and PGDATABASE name."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from langchain_postgres import Column, PGEngine, PGVector, PGVectorStore
from llama_index.core.schema import BaseNode, TextNode
from llama_index.vector_stores import postgres

from corpus import NOTES, LangChainModel, Note
from minilm import embed

PSYCOPG, PSYCOPG2, ASYNCPG = (
    f"postgresql+{name}://" for name in ("psycopg", "psycopg2", "asyncpg")
)


def add(
    store: PGVector | PGVectorStore,
    notes: Iterable[Note] = NOTES,
    time: Callable[[datetime], object] = datetime.isoformat,
) -> None:
    metadata = [note.metadata | {"created_at": time(note.time)} for note in notes]
    store.add_texts([note.text for note in notes], metadata)


def collection(name: str, **options: Any) -> PGVector:
    return PGVector(LangChainModel(), connection=PSYCOPG, collection_name=name, **options)


def table(name: str, columns: dict[str, str], url: str = ASYNCPG, **options: Any) -> PGVectorStore:
    """`columns` are the names and types of the metadata that is not kept in JSON."""
    engine = PGEngine.from_connection_string(url)
    declared = [Column(*column) for column in columns.items()]
    engine.init_vectorstore_table(name, 384, metadata_columns=[*declared])
    return PGVectorStore.create_sync(
        engine, LangChainModel(), name, metadata_columns=list(columns), **options
    )


def llamaindex(name: str, **options: Any) -> postgres.PGVectorStore:
    return postgres.PGVectorStore(PSYCOPG2, ASYNCPG, name, embed_dim=384, **options)


def nodes(notes: Iterable[Note] = NOTES) -> list[BaseNode]:
    return [
        TextNode(text=text, embedding=embed(text), metadata=data | {"created_at": time.timestamp()})
        for text, time, data in notes
    ]
