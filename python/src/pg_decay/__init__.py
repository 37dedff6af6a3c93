"""Retrievers that rank by similarity and recency, with the pg_decay extension for PostgreSQL.

Import `DecayStore` from `pg_decay.langchain` or `pg_decay.llamaindex`.
"""

from pg_decay._ranking import Suggestion

__all__ = ["Suggestion"]
