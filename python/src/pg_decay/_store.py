"""What the wrappers for all frameworks share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncEngine

from pg_decay._index import create_index
from pg_decay._ranking import MissingKey, Ranking, Suggestion
from pg_decay._table import Table

Result = TypeVar("Result")
Store = TypeVar("Store")


class Source(ABC):
    """One kind of store: how to reach its database, and where its notes are.

    All work is written once, for a blocking connection. SQLAlchemy's `run_sync` runs the same
    code on an async driver without blocking.
    """

    @abstractmethod
    def run(self, work: Callable[[Connection], Result]) -> Result: ...

    @abstractmethod
    async def arun(self, work: Callable[[Connection], Result]) -> Result: ...

    @abstractmethod
    def table(self, connection: Connection) -> Table: ...


def run(engine: Engine, work: Callable[[Connection], Result]) -> Result:
    with engine.connect() as connection:
        return work(connection)


async def arun(engine: AsyncEngine, work: Callable[[Connection], Result]) -> Result:
    async with engine.connect() as connection:
        return await connection.run_sync(work)


class Wrapper(ABC, Generic[Store]):
    def __init__(
        self,
        store: Store,
        *,
        ts: str,
        note_type: str | None = None,
        tenant: str | None = None,
        zone: str = "UTC",
        on_error: Literal["error", "null"] = "error",
        profile: str = "default",
        policy: Mapping[str, Any] | None = None,
    ) -> None:
        """Wraps `store`, and uses its connections.

        Args:
            ts: The metadata key of a note's time.
            note_type: The key of its type, which picks its half-life.
            tenant: A key, with text or integer values, that searches test for equality.
            zone: The IANA time zone of times that name none.
            on_error: Whether a time that cannot be read is an error, or counts as missing.
            profile: The profile in the database to rank by.
            policy: Settings to rank by instead of a profile.
        """
        super().__init__()
        self._store = store
        self._source = self._open(store)
        self._has_searched = False
        self._ranking = Ranking(
            ts=ts,
            note_type=note_type,
            tenant=tenant,
            zone=zone,
            on_error=on_error,
            profile=profile,
            policy=policy,
        )

    @abstractmethod
    def _open(self, store: Store) -> Source: ...

    def create_index(self, *, concurrently: bool = True) -> str:
        """Creates the extension and the index unless they exist, and returns the index's name.

        It replaces an index that was made for this store with other arguments.
        """
        return self._source.run(lambda connection: self._create_index(connection, concurrently))

    async def acreate_index(self, *, concurrently: bool = True) -> str:
        """The async form of `create_index`."""
        return await self._source.arun(
            lambda connection: self._create_index(connection, concurrently)
        )

    def suggest(self, *, apply: bool = False) -> Suggestion:
        """Runs decay_suggest on this store's notes. With `apply`, its policy replaces the profile."""
        return self._source.run(lambda connection: self._suggest(connection, apply))

    async def asuggest(self, *, apply: bool = False) -> Suggestion:
        """The async form of `suggest`."""
        return await self._source.arun(lambda connection: self._suggest(connection, apply))

    def _table_to_search(self, connection: Connection) -> Table:
        table = self._source.table(connection)
        if not self._has_searched:
            # Not an error here: the few notes that this role may see could all lack the key.
            try:
                self._ranking.check_keys(connection, table)
            except MissingKey as missing:
                warnings.warn(str(missing), stacklevel=1)
            self._has_searched = True
        return table

    def _create_index(self, connection: Connection, concurrently: bool) -> str:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        return create_index(connection, self._source.table(connection), self._ranking, concurrently)

    def _suggest(self, connection: Connection, apply: bool) -> Suggestion:
        return self._ranking.suggest(connection, self._source.table(connection), apply)
