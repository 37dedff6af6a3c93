"""Creates a store's index without blocking its writers."""

from hashlib import sha256

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from pg_decay._ranking import Ranking
from pg_decay._sql import identifier
from pg_decay._table import Table

# What one of two processes gets when both do this at once: a deadlock, or a name that is taken.
_RACES = ("40P01", "42P07", "23505")
# A process waits for a build that it can see, so it loses only races that start in the same moment.
_ATTEMPTS = 10


def create_index(connection: Connection, table: Table, ranking: Ranking, concurrently: bool) -> str:
    """Makes sure that the store has one valid index, for `ranking`, and returns its name.

    `connection` must be in autocommit mode.
    """
    index = _Index(connection, table, ranking, concurrently)
    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        try:
            return index.create()
        except DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
            if state in _RACES and attempts_left:
                continue
            if not error.connection_invalidated:
                index.drop_invalid()
            raise


class _Index:
    def __init__(
        self, connection: Connection, table: Table, ranking: Ranking, concurrently: bool
    ) -> None:
        self.connection, self.table, self.ranking = connection, table, ranking
        self.concurrently = "CONCURRENTLY" if concurrently else ""
        columns = [*ranking.expressions(table).values(), table.column(table.embedding)]
        listed = ", ".join(f"({column})" for column in columns)
        # The condition keeps the rows of other collections, and their unreadable times, out of it.
        self.definition = f"USING decay ({listed}) WHERE {table.condition}"
        # An index's name says which store it belongs to, and what its definition is. Stores that
        # share a table differ in their collection or in their vector column.
        self.owner_prefix = f"ix_decay_{_digest(identifier(table.collection, table.embedding))}_"
        self.prefix = f"{self.owner_prefix}{_digest(self.definition)}_"
        find = text("SELECT CAST(CAST(CAST(:name AS text) AS regclass) AS oid)")
        self.table_oid: int = connection.execute(find, {"name": table.regclass}).scalar_one()

    def create(self) -> str:
        self.execute("CREATE EXTENSION IF NOT EXISTS pg_decay")
        building = f"""SELECT true FROM pg_stat_progress_create_index
            WHERE datname = current_database() AND relid = {self.table_oid}"""
        while True:
            valid = self.existing(valid=True)
            name = next((name for name in valid if name.startswith(self.prefix)), None)
            if name is not None:
                break
            if self.connection.scalar(text(building)):
                # Waiting for its lock instead would deadlock with the other build.
                self.execute("SELECT pg_sleep(0.1)")
                continue
            self.ranking.check_keys(self.connection, self.table)
            self.drop_invalid()
            self.create_statistics()
            self.execute(
                f"CREATE INDEX {self.concurrently} {self.prefix}{self.table_oid}"
                f" ON {self.table.sql} {self.definition}"
            )
            self.execute(f"ANALYZE {self.table.sql}")
        for outdated in set(valid) - {name}:
            self.drop(outdated)
        return name

    def create_statistics(self) -> None:
        """The planner ignores a partial index's statistics, and would take any tenant to be tiny."""
        if self.table.collection and self.ranking.tenant is not None:
            tenant = self.table.value(self.ranking.tenant)
            name = identifier(self.table.schema, f"st_decay_{_digest(tenant)}_{self.table_oid}")
            self.execute(
                f"CREATE STATISTICS IF NOT EXISTS {name} ON {tenant} FROM {self.table.sql}"
            )

    def drop_invalid(self) -> None:
        """A failed concurrent build leaves an index that serves no query but can fail inserts."""
        for name in self.existing(valid=False):
            self.drop(name)

    def existing(self, valid: bool) -> list[str]:
        query = f"""SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid
            WHERE indrelid = {self.table_oid} AND indisvalid = {valid}
                AND starts_with(relname, '{self.owner_prefix}')"""
        return list(self.connection.scalars(text(query)))

    def drop(self, name: str) -> None:
        index = identifier(self.table.schema, name)
        self.execute(f"DROP INDEX {self.concurrently} IF EXISTS {index}")

    def execute(self, sql: str) -> None:
        self.connection.execute(text(sql))


def _digest(value: str) -> str:
    """Two of these and a table's OID fit into the 63 bytes of a name."""
    return sha256(value.encode()).hexdigest()[:16]
