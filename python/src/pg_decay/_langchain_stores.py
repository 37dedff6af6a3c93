"""The two stores of langchain-postgres. Each parses its own filters, and binds their values."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from langchain_core.documents import Document
from langchain_postgres import PGVector, PGVectorStore
from langchain_postgres.v2.async_vectorstore import AsyncPGVectorStore
from langchain_postgres.vectorstores import DistanceStrategy
from sqlalchemy import Connection, Row, Select, bindparam, literal_column, select, text
from sqlalchemy.types import NullType

from pg_decay._sql import identifier
from pg_decay._store import Result, Source, arun, run
from pg_decay._table import Metric, Table

Filter = dict[str, Any]

# By the names in the two stores' DistanceStrategy.
_METRICS: dict[str, Metric] = {
    "COSINE": "cosine",
    "COSINE_DISTANCE": "cosine",
    "EUCLIDEAN": "l2",
    "MAX_INNER_PRODUCT": "inner_product",
    "INNER_PRODUCT": "inner_product",
}


class LangChainSource(Source):
    # How many documents a search returns by default, as everywhere in LangChain.
    k = 4

    @abstractmethod
    def rows(self, filter: Filter | None) -> Select[Any]:
        """A query for the columns that `document` reads."""

    @abstractmethod
    def document(self, row: Row[Any]) -> Document: ...


class CollectionSource(LangChainSource):
    """PGVector, whose collections share one table."""

    def __init__(self, store: PGVector) -> None:
        self.store = store

    def run(self, work: Callable[[Connection], Result]) -> Result:
        if self.store._engine is None:
            raise ValueError("this store is in async mode: use the method whose name starts with a")
        return run(self.store._engine, work)

    async def arun(self, work: Callable[[Connection], Result]) -> Result:
        if self.store._async_engine is None:
            return await asyncio.to_thread(self.run, work)
        await self.store.__apost_init__()
        return await arun(self.store._async_engine, work)

    def table(self, connection: Connection) -> Table:
        # This is looked up each time, since a collection that is made again gets another id.
        collections, name = self.store.CollectionStore, self.store.collection_name
        uuid = connection.scalar(select(collections.uuid).where(collections.name == name))
        if uuid is None:
            raise ValueError(f"collection {name!r} does not exist")
        table = self.store.EmbeddingStore.__table__
        return Table(
            schema=connection.schema_for_object(table),
            name=table.name,
            embedding="embedding",
            metric=_METRICS[DistanceStrategy(self.store._distance_strategy).name],
            json_column="cmetadata",
            collection=name,
            # Only a constant lets every plan use the partial index.
            condition=f"collection_id = '{uuid}'",
        )

    def rows(self, filter: Filter | None) -> Select[Any]:
        columns = self.store.EmbeddingStore.__table__.columns
        rows = select(columns.id, columns.document, columns.cmetadata)
        return rows.where(self.store._create_filter_clause(filter)) if filter else rows

    def document(self, row: Row[Any]) -> Document:
        return Document(id=row[0], page_content=row[1], metadata=row[2] or {})


class TableSource(LangChainSource):
    """PGVectorStore, which has a table of its own, where metadata may have columns."""

    def __init__(self, store: PGVectorStore) -> None:
        self.engine = store._engine
        self.store: AsyncPGVectorStore = vars(store)["_PGVectorStore__vs"]
        self.k = self.store.k
        self.known_table: Table | None = None

    def run(self, work: Callable[[Connection], Result]) -> Result:
        return self.engine._run_as_sync(arun(self.store.engine, work))

    async def arun(self, work: Callable[[Connection], Result]) -> Result:
        return await self.engine._run_as_async(arun(self.store.engine, work))

    def table(self, connection: Connection) -> Table:
        if self.known_table is None:
            store = self.store
            query = """SELECT column_name, data_type FROM information_schema.columns
                WHERE table_schema = :schema AND table_name = :name"""
            names = {"schema": store.schema_name, "name": store.table_name}
            types = dict(connection.execute(text(query), names).tuples().all())
            self.known_table = Table(
                schema=store.schema_name,
                name=store.table_name,
                embedding=store.embedding_column,
                metric=_METRICS[store.distance_strategy.name],
                json_column=store.metadata_json_column,
                columns={name: types[name] for name in store.metadata_columns},
            )
        return self.known_table

    def rows(self, filter: Filter | None) -> Select[Any]:
        store = self.store
        names = [store.id_column, store.content_column, store.metadata_json_column]
        columns = [identifier(name) or "NULL" for name in [*names, *store.metadata_columns]]
        rows: Select[Any] = select(*map(literal_column, columns))
        rows = rows.select_from(text(identifier(store.schema_name, store.table_name)))
        if not filter:
            return rows
        condition, values = store._create_filter_clause(filter)
        # With no type, as the store binds them, text also compares with a uuid, an enum or a time.
        bound = (bindparam(name, value, NullType()) for name, value in values.items())
        return rows.where(text(f"({condition})").bindparams(*bound))

    def document(self, row: Row[Any]) -> Document:
        metadata = (row[2] or {}) | dict(zip(self.store.metadata_columns, row[3:-1], strict=True))
        return Document(id=str(row[0]), page_content=row[1], metadata=metadata)
