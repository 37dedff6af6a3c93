"""SQLAlchemy's ORM."""

from datetime import datetime

from pgvector.sqlalchemy import Vector
from sqlalchemy import DateTime, Index, create_engine, func, insert, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from sample import DIMENSIONS, QUESTION, confirm, embed, notes


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[str]
    note_type: Mapped[str]
    ts: Mapped[datetime] = mapped_column(DateTime(timezone=True))
    embedding: Mapped[list[float]] = mapped_column(Vector(DIMENSIONS))


Index("notes_decay", Note.note_type, Note.ts, Note.embedding, postgresql_using="decay")

engine = create_engine("postgresql+psycopg://")
Base.metadata.create_all(engine)

with Session(engine) as session:
    session.execute(insert(Note), [note._asdict() for note in notes()])
    session.execute(text("ANALYZE notes"))

    similarity = 1 - Note.embedding.cosine_distance(embed(QUESTION))
    score = func.decay_score(similarity, Note.ts, Note.note_type)
    search = select(Note.body).order_by(score.desc()).limit(3)
    bodies = list(session.scalars(search))

    compiled = search.compile(engine)
    bound = {name: str(v) if isinstance(v, list) else v for name, v in compiled.params.items()}
    plan = session.connection().exec_driver_sql(f"EXPLAIN {compiled}", bound)
    confirm(plan.scalars(), bodies)
