"""asyncpg, which prepares every statement."""

import asyncio
from datetime import UTC, datetime

import asyncpg
from pgvector.asyncpg import register_vector

from sample import CREATE_NOTES, QUESTION, confirm, embed, notes

SEARCH = """
SELECT body FROM notes
ORDER BY decay_score(1 - (embedding <=> $1), ts, note_type, $2, alpha => $3) DESC LIMIT $4
"""


async def main() -> None:
    connection = await asyncpg.connect()
    await register_vector(connection)
    await connection.execute(CREATE_NOTES)
    await connection.copy_records_to_table("notes", records=notes())
    await connection.execute("ANALYZE notes")

    arguments = (embed(QUESTION), datetime.now(UTC), 0.7, 3)
    rows = await connection.fetch(SEARCH, *arguments)
    plan = await connection.fetch("EXPLAIN " + SEARCH, *arguments)
    confirm((row[0] for row in plan), [row["body"] for row in rows])
    await connection.close()


asyncio.run(main())
