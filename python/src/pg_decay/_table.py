"""Where a store keeps its notes, and the SQL expressions that read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pg_decay._sql import identifier, literal

Metric = Literal["cosine", "l2", "inner_product"]


@dataclass(frozen=True, kw_only=True)
class Table:
    schema: str | None
    name: str
    embedding: str
    metric: Metric
    json_column: str | None
    # The metadata keys that have columns of their own, with information_schema's names of the types.
    columns: Mapping[str, str] = field(default_factory=dict)
    # Where several stores share the table: this one's name, and the SQL condition for its rows.
    collection: str = ""
    condition: str = "true"

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)

    @property
    def regclass(self) -> str:
        """Its name as a value for a cast to regclass, which reads no Unicode escapes."""
        parts = (part.replace('"', '""') for part in (self.schema, self.name) if part is not None)
        return ".".join(f'"{part}"' for part in parts)

    def column(self, name: str) -> str:
        return identifier(self.name, name)

    def value(self, key: str) -> str:
        """A metadata value, from its own column if it has one."""
        if key in self.columns:
            return self.column(key)
        if self.json_column is None:
            raise ValueError(
                f"{key!r} is not among the store's metadata columns {sorted(self.columns)},"
                " and the store has no JSON column"
            )
        return f"({self.column(self.json_column)} ->> {literal(key)})"

    def text(self, key: str) -> str:
        """A metadata value as text. An enum stays one, since its cast cannot be indexed."""
        needs_cast = self.columns.get(key, "text") not in ("text", "USER-DEFINED")
        return f"CAST({self.value(key)} AS text)" if needs_cast else self.value(key)

    def time(self, key: str, zone: str, on_error: str) -> str:
        """A metadata value as a timestamptz that no session setting changes."""
        match self.columns.get(key):
            case "timestamp with time zone":
                return self.value(key)
            case "timestamp without time zone" | "date":
                return f"(CAST({self.value(key)} AS timestamp) AT TIME ZONE {literal(zone)})"
            case _:
                return f"decay_timestamp({self.text(key)}, {literal(zone)}, {literal(on_error)})"

    def similarity(self, vector: str) -> str:
        embedding = self.column(self.embedding)
        return {
            "cosine": f"1 - ({embedding} <=> {vector})",
            "l2": f"decay_similarity({embedding} <-> {vector}, 'l2_distance')",
            "inner_product": f"-({embedding} <#> {vector})",
        }[self.metric]
