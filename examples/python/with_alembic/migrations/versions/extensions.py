"""Create the extensions, and set the half-lives."""

from alembic import op

revision = "extensions"
down_revision = None


def upgrade() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS vector")
    op.execute("CREATE EXTENSION IF NOT EXISTS pg_decay")
    op.execute("""SELECT decay_apply('{"types": {"acute_event": {"half_life_hours": 6}}}')""")
