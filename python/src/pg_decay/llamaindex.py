"""Ranks a LlamaIndex store by similarity and recency."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings.utils import EmbedType
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from llama_index.vector_stores.postgres import PGVectorStore
from llama_index.vector_stores.postgres.base import DBEmbeddingRow
from sqlalchemy import Connection, Select, select

from pg_decay._llamaindex_filters import condition
from pg_decay._store import Result, Source, Wrapper, arun, run
from pg_decay._table import Table

__all__ = ["DecayStore"]


class _Source(Source):
    def __init__(self, store: PGVectorStore) -> None:
        self.store = store

    def run(self, work: Callable[[Connection], Result]) -> Result:
        self.store._initialize()
        assert self.store._engine is not None
        return run(self.store._engine, work)

    async def arun(self, work: Callable[[Connection], Result]) -> Result:
        self.store._initialize()
        assert self.store._async_engine is not None
        return await arun(self.store._async_engine, work)

    def table(self, connection: Connection) -> Table:
        table = self.store._table_class.__table__
        return Table(
            schema=connection.schema_for_object(table),
            name=table.name,
            embedding="embedding",
            metric="cosine",
            json_column="metadata_",
        )


class DecayStore(Wrapper[PGVectorStore], BasePydanticVectorStore):
    """A view of a `PGVectorStore` whose queries rank by `decay_score`.

    A query also takes `now`, the time that ages are measured from. Writes and `get_nodes` go to
    the store.
    """

    stores_text: bool = True
    # Otherwise type checkers derive the arguments from pydantic's fields.
    __init__ = Wrapper.__init__

    def _open(self, store: PGVectorStore) -> Source:
        if not isinstance(store, PGVectorStore):
            raise TypeError(f"expected LlamaIndex's PGVectorStore, got {type(store)}")
        return _Source(store)

    def as_retriever(self, embed_model: EmbedType | None = None, **kwargs: Any) -> BaseRetriever:
        """LlamaIndex's `VectorIndexRetriever`, which takes `similarity_top_k` and `filters`."""
        return VectorStoreIndex.from_vector_store(self, embed_model).as_retriever(**kwargs)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return self._source.run(partial(self._search, query=query, **kwargs))

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await self._source.arun(partial(self._search, query=query, **kwargs))

    def _search(
        self,
        connection: Connection,
        query: VectorStoreQuery,
        now: datetime | None = None,
        **kwargs: Any,
    ) -> VectorStoreQueryResult:
        if query.mode != VectorStoreQueryMode.DEFAULT:
            raise ValueError(
                f"DecayStore ranks only in the default query mode, not in {query.mode}"
            )
        if query.query_embedding is None:
            raise ValueError("the query has no embedding")
        store, table = self._store, self._table_to_search(connection)
        model, filters = store._table_class, query.filters or MetadataFilters(filters=[])
        rows = select(model.node_id, model.text, model.metadata_)
        customize: Callable[..., Select[Any]] | None = store._customize_query_fn
        if customize is not None:
            # It may hide rows that the caller must not see.
            rows = customize(rows, model, **kwargs)
        custom_names = rows.selected_columns.keys()[3:]
        found = self._ranking.search(
            connection,
            table,
            rows.where(condition(table, self._ranking.tenant, filters)),
            vector=query.query_embedding,
            k=query.similarity_top_k,
            now=now,
        )
        return store._db_rows_to_query_result(
            [
                DBEmbeddingRow(node_id, text, metadata, dict(zip(custom_names, custom)), score)
                for node_id, text, metadata, *custom, score in found
            ]
        )

    @property
    def client(self) -> Any:
        return self._store.client

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return self._store.add(list(nodes), **kwargs)

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await self._store.async_add(list(nodes), **kwargs)

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        self._store.delete(ref_doc_id, **kwargs)

    async def adelete(self, ref_doc_id: str, **kwargs: Any) -> None:
        await self._store.adelete(ref_doc_id, **kwargs)

    def delete_nodes(self, *args: Any, **kwargs: Any) -> None:
        self._store.delete_nodes(*args, **kwargs)

    async def adelete_nodes(self, *args: Any, **kwargs: Any) -> None:
        await self._store.adelete_nodes(*args, **kwargs)

    def clear(self) -> None:
        self._store.clear()

    async def aclear(self) -> None:
        await self._store.aclear()

    def get_nodes(self, *args: Any, **kwargs: Any) -> list[BaseNode]:
        return self._store.get_nodes(*args, **kwargs)

    async def aget_nodes(self, *args: Any, **kwargs: Any) -> list[BaseNode]:
        return await self._store.aget_nodes(*args, **kwargs)
