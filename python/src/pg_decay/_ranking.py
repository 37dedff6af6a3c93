"""The statements that search a store and suggest its settings. The extension does the ranking."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from sqlalchemy import Connection, Row, Select, literal_column, text

from pg_decay._sql import identifier, literal
from pg_decay._table import Table


class Suggestion(TypedDict):
    """What decay_suggest returns."""

    policy: dict[str, Any]
    time_helps: bool
    message: str


class MissingKey(ValueError):
    """No note has a value under one of the given keys."""


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The arguments of `DecayStore`."""

    ts: str
    note_type: str | None
    tenant: str | None
    zone: str
    on_error: Literal["error", "null"]
    profile: str
    policy: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        # AT TIME ZONE and decay_timestamp read the sign of an offset in opposite ways.
        if self.zone.upper() != "UTC" and "/" not in self.zone:
            raise ValueError(f"zone must be 'UTC' or a name like 'Asia/Tokyo', got {self.zone!r}")
        if self.policy is not None and self.profile != "default":
            raise ValueError("pass either a profile or a policy, not both")

    def expressions(self, table: Table) -> dict[str, str]:
        """The SQL for each argument that was given, in the order of an index's columns."""
        expressions = {}
        if self.tenant is not None:
            expressions["tenant"] = table.value(self.tenant)
        if self.note_type is not None:
            expressions["note_type"] = table.text(self.note_type)
        return expressions | {"ts": table.time(self.ts, self.zone, self.on_error)}

    def search(
        self,
        connection: Connection,
        table: Table,
        rows: Select[Any],
        *,
        vector: Iterable[float],
        k: int,
        now: datetime | None,
    ) -> Sequence[Row[Any]]:
        """The best `k` of `rows`, with their scores as a last column."""
        if now is not None and now.utcoffset() is None:
            raise ValueError(f"now must have a time zone, got {now!r}")
        expressions = self.expressions(table)
        note_type = expressions.get("note_type", "CAST(NULL AS text)")
        arguments = f"{table.similarity(':decay_vector')}, {expressions['ts']}, {note_type}"
        values: dict[str, object] = {"decay_vector": str([float(value) for value in vector])}
        if now is None:
            arguments += ", now()"
        else:
            arguments += ", CAST(:decay_now AS timestamptz)"
            values["decay_now"] = now
        if self.policy is None:
            score = f"decay_score({arguments}, profile => :decay_profile)"
            values["decay_profile"] = self.profile
        else:
            score = f"decay_score_with({arguments}, CAST(:decay_policy AS jsonb))"
            values["decay_policy"] = _as_json(self.policy)

        statement = (
            rows.add_columns(text(f"{score} AS _decay_score"))
            .where(text(table.condition))
            .order_by(None)
            .order_by(literal_column("_decay_score").desc())
            .limit(k)
        )
        return connection.execute(statement, values).all()

    def check_keys(self, connection: Connection, table: Table) -> None:
        """Refuses a key that no note has, since a typo would silently leave all of them undated."""
        _check_extension(connection)
        notes = f"FROM {table.sql} WHERE {table.condition}"
        metadata = table.column(table.json_column) if table.json_column else "NULL"
        note = connection.execute(text(f"SELECT {metadata} {notes} LIMIT 1")).first()
        if note is None:
            return
        for argument, expression in self.expressions(table).items():
            if not connection.scalar(
                text(f"SELECT true {notes} AND {expression} IS NOT NULL LIMIT 1")
            ):
                raise MissingKey(
                    f"{argument}={getattr(self, argument)!r}: no note has a usable value under that"
                    f" key. One note's keys are {sorted([*table.columns, *(note[0] or ())])}"
                )

    def suggest(self, connection: Connection, table: Table, apply: bool) -> Suggestion:
        if apply and self.policy is not None:
            raise ValueError("apply=True writes a profile, but this store ranks by its own policy")
        self.check_keys(connection, table)
        # decay_suggest takes columns, so a view turns this store's keys into some.
        columns = self.expressions(table) | {"embedding": table.column(table.embedding)}
        view = identifier("pg_temp", "notes_for_decay_suggest")
        selected = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
        connection.execute(
            text(
                f"CREATE VIEW {view} AS SELECT {selected} FROM {table.sql} WHERE {table.condition}"
            )
        )
        names = ("ts", "note_type", "embedding", "tenant")
        arguments = ", ".join(literal(name) if name in columns else "NULL" for name in names)
        call = text(f"SELECT decay_suggest({literal(view)}, {arguments})")
        suggestion: Suggestion = connection.execute(call).scalar_one()
        connection.execute(text(f"DROP VIEW {view}"))
        if apply:
            values = {"policy": _as_json(suggestion["policy"]), "profile": self.profile}
            connection.execute(text("SELECT decay_apply(CAST(:policy AS jsonb), :profile)"), values)
        connection.commit()
        return suggestion


def _check_extension(connection: Connection) -> None:
    """PostgreSQL itself would only report some unknown function, and advise a cast."""
    query = """SELECT nspname, nspname = ANY (current_schemas(true))
        FROM pg_extension JOIN pg_namespace ON pg_namespace.oid = extnamespace
        WHERE extname = 'pg_decay'"""
    found = connection.execute(text(query)).first()
    if found is None:
        raise RuntimeError(
            "this database lacks the extension pg_decay: as a superuser, call create_index() or"
            " run CREATE EXTENSION pg_decay"
        )
    schema, is_visible = found
    if not is_visible:
        raise RuntimeError(
            f"the extension pg_decay is in the schema {schema!r}: add that to this role's"
            " search_path, and grant it USAGE on the schema"
        )


def _as_json(policy: Mapping[str, Any]) -> str:
    """JSON has no infinity, so a policy holds it as a string."""
    return json.dumps(json.loads(json.dumps(dict(policy)), parse_constant=str.lower))
