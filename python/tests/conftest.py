"""`cargo xtask test` runs these tests on the built wheel, against a server that logs every plan."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import psycopg
import pytest

from corpus import HALF_LIVES, NOTES

Database = psycopg.Connection[tuple[Any, ...]]
Uses = Callable[..., AbstractContextManager[None]]


@pytest.fixture(scope="session", autouse=True)
def database() -> Iterator[Database]:
    with psycopg.connect(autocommit=True) as connection:
        assert (
            dict(
                connection.execute(
                    "SELECT note_type, half_life_hours FROM decay_half_lives"
                ).fetchall()
            )
            == HALF_LIVES
        )
        yield connection


@pytest.fixture
def uses() -> Uses:
    """`with uses(index):` asserts that the server ran a DecayScan of that index meanwhile."""

    @contextmanager
    def check(index: str, most_entries: int = len(NOTES)) -> Iterator[None]:
        with Path(os.environ["PG_DECAY_SERVER_LOG"]).open() as log:
            log.seek(0, os.SEEK_END)
            yield
            plans = log.read()
        assert "Custom Scan (DecayScan)" in plans and index in plans, plans[-3000:]
        entries = sum(map(int, re.findall(r"Entries Read: (\d+)", plans)))
        assert 0 < entries <= most_entries and "Table Sweeps" not in plans, plans[-3000:]

    return check
