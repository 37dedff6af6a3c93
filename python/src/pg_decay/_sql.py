"""Quoting, for names and values that cannot be bound as parameters.

An index serves a query only if both spell out the same expression, so JSON keys go into the SQL
text. All but letters, digits and `_` become Unicode escapes. That leaves nothing for PostgreSQL,
SQLAlchemy (`:name`) or a driver (`%s`, `$1`) to take for syntax.
"""

import re

_SPECIAL = re.compile(r"[^A-Za-z0-9_]")


def literal(value: str) -> str:
    escaped = _SPECIAL.sub(lambda match: f"\\U{ord(match[0]):08X}", value)
    return f"'{value}'" if escaped == value else f"E'{escaped}'"


def identifier(*parts: str | None) -> str:
    """A name, qualified by those of the parts before it that are not None."""

    def quote(name: str) -> str:
        escaped = _SPECIAL.sub(lambda match: f"\\+{ord(match[0]):06X}", name)
        return f'"{name}"' if escaped == name else f'U&"{escaped}"'

    return ".".join(quote(part) for part in parts if part is not None)
