from collections.abc import Mapping
from typing import Any

from alembic import context
from sqlalchemy import create_engine

from models import Base

IGNORED = {"table": ("decay_", "_decay_"), "index": ("decay_supersession_",)}


def include_name(name: str | None, kind: str, parents: Mapping[Any, str | None]) -> bool:
    return not (name or "").startswith(IGNORED.get(kind, ()))


with create_engine(context.config.get_main_option("sqlalchemy.url", "")).begin() as connection:
    context.configure(connection, target_metadata=Base.metadata, include_name=include_name)
    context.run_migrations()
