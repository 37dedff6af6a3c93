"""Ranks a langchain-postgres store by similarity and recency."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_postgres import PGVector, PGVectorStore
from sqlalchemy import Connection

from pg_decay._langchain_stores import CollectionSource, Filter, LangChainSource, TableSource
from pg_decay._store import Wrapper

__all__ = ["DecayStore"]

_Scored = list[tuple[Document, float]]


class DecayStore(Wrapper[PGVector | PGVectorStore], VectorStore):
    """A view of a `PGVector` or a `PGVectorStore` whose searches rank by `decay_score`.

    Searches take `k`, the store's `filter`, and `now`, the time that ages are measured from.
    A higher score is better. Writes go to the store.
    """

    _source: LangChainSource

    def _open(self, store: PGVector | PGVectorStore) -> LangChainSource:
        if isinstance(store, PGVector):
            return CollectionSource(store)
        if isinstance(store, PGVectorStore):
            return TableSource(store)
        raise TypeError(
            f"expected langchain-postgres's PGVector or PGVectorStore, got {type(store)}"
        )

    def _search(
        self,
        connection: Connection,
        embedding: list[float],
        k: int | None,
        filter: Filter | None = None,
        now: datetime | None = None,
    ) -> _Scored:
        source, table, tenant = (
            self._source,
            self._table_to_search(connection),
            self._ranking.tenant,
        )
        if filter and tenant is not None and tenant not in table.columns:
            filter = _with_tenant_as_text(filter, tenant)
        rows = self._ranking.search(
            connection,
            table,
            source.rows(filter),
            vector=embedding,
            k=source.k if k is None else k,
            now=now,
        )
        return [(source.document(row), row[-1]) for row in rows]

    @property
    def embeddings(self) -> Embeddings:
        return self._store.embeddings

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int | None = None, **kwargs: Any
    ) -> _Scored:
        return self._source.run(partial(self._search, embedding=embedding, k=k, **kwargs))

    async def asimilarity_search_with_score_by_vector(
        self, embedding: list[float], k: int | None = None, **kwargs: Any
    ) -> _Scored:
        return await self._source.arun(partial(self._search, embedding=embedding, k=k, **kwargs))

    def similarity_search_with_score(
        self, query: str, k: int | None = None, **kwargs: Any
    ) -> _Scored:
        embedding = self.embeddings.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, **kwargs)

    async def asimilarity_search_with_score(
        self, query: str, k: int | None = None, **kwargs: Any
    ) -> _Scored:
        embedding = await self.embeddings.aembed_query(query)
        return await self.asimilarity_search_with_score_by_vector(embedding, k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int | None = None, **kwargs: Any
    ) -> list[Document]:
        return _documents(self.similarity_search_with_score_by_vector(embedding, k, **kwargs))

    async def asimilarity_search_by_vector(
        self, embedding: list[float], k: int | None = None, **kwargs: Any
    ) -> list[Document]:
        return _documents(
            await self.asimilarity_search_with_score_by_vector(embedding, k, **kwargs)
        )

    def similarity_search(self, query: str, k: int | None = None, **kwargs: Any) -> list[Document]:
        return _documents(self.similarity_search_with_score(query, k, **kwargs))

    async def asimilarity_search(
        self, query: str, k: int | None = None, **kwargs: Any
    ) -> list[Document]:
        return _documents(await self.asimilarity_search_with_score(query, k, **kwargs))

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """LangChain wants relevance from 0 to 1. A score is at most 1, but can be negative."""
        return lambda score: max(score, 0.0)

    def max_marginal_relevance_search(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "MMR would rank by similarity alone: use search_type='similarity'"
        )

    def add_documents(self, documents: list[Document], **kwargs: Any) -> list[str]:
        return self._store.add_documents(documents, **kwargs)

    async def aadd_documents(self, documents: list[Document], **kwargs: Any) -> list[str]:
        return await self._store.aadd_documents(documents, **kwargs)

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool | None:
        return self._store.delete(ids, **kwargs)

    async def adelete(self, ids: list[str] | None = None, **kwargs: Any) -> bool | None:
        return await self._store.adelete(ids, **kwargs)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return self._store.get_by_ids(ids)

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return await self._store.aget_by_ids(ids)

    @classmethod
    def from_texts(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("make the store first, then wrap it: DecayStore(store, ts=...)")


def _documents(scored: _Scored) -> list[Document]:
    return [document for document, _ in scored]


def _with_tenant_as_text(filter: Filter, tenant: str) -> Filter:
    """Turns `tenant: value` into `$in`, the one test that both stores spell as the index does."""
    if not isinstance(filter, dict):
        # The store says what is wrong with it.
        return filter

    def rewritten(key: str, test: Any) -> Any:
        if key.lower() == "$and" and isinstance(test, list):
            return [_with_tenant_as_text(part, tenant) for part in test]
        value = test["$eq"] if isinstance(test, dict) and list(test) == ["$eq"] else test
        return {"$in": [str(value)]} if key == tenant and type(value) in (str, int) else test

    return {key: rewritten(key, test) for key, test in filter.items()}
