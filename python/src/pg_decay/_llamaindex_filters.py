"""LlamaIndex's metadata filters as SQL.

Its store pastes keys and values into the statement, where an apostrophe ends the string. Here they
are bound or quoted.
"""

import operator
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

from llama_index.core.vector_stores import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)
from sqlalchemy import (
    ColumnElement,
    Numeric,
    Text,
    and_,
    case,
    cast,
    func,
    literal,
    literal_column,
    or_,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from pg_decay._table import Table

_COMPARISONS: dict[FilterOperator, Callable[[Any, Any], ColumnElement[bool]]] = {
    FilterOperator.EQ: operator.eq,
    FilterOperator.NE: operator.ne,
    FilterOperator.LT: operator.lt,
    FilterOperator.LTE: operator.le,
    FilterOperator.GT: operator.gt,
    FilterOperator.GTE: operator.ge,
}


def condition(
    table: Table, tenant: str | None, filters: MetadataFilters | MetadataFilter
) -> ColumnElement[bool]:
    if isinstance(filters, MetadataFilter):
        return _test(table, tenant, filters)
    # As in the store, a group with no test in it is left out. As "true", it would make an OR pass
    # every row.
    parts = [condition(table, tenant, part) for part in filters.filters if _has_test(part)]
    if not parts:
        return true()
    match filters.condition:
        case FilterCondition.OR:
            return or_(*parts)
        case FilterCondition.NOT:
            return or_(*parts).is_not(True)
        case _:
            return and_(*parts)


def _has_test(filters: MetadataFilters | MetadataFilter) -> bool:
    return isinstance(filters, MetadataFilter) or any(map(_has_test, filters.filters))


def _test(table: Table, tenant: str | None, test: MetadataFilter) -> ColumnElement[bool]:
    stored = literal_column(table.value(test.key), Text)
    as_json = cast(literal_column(table.column("metadata_")), JSONB)[test.key]
    values = test.value if isinstance(test.value, list) else [test.value]
    texts = [str(value) for value in values]
    match test.operator:
        case FilterOperator.IS_EMPTY:
            return stored.is_(None)
        case _ if test.value is None:
            raise ValueError(
                f"the filter on {test.key!r} has no value: use IS_EMPTY to test for none"
            )
        case FilterOperator.IN:
            return stored.in_(texts)
        case FilterOperator.NIN:
            return stored.not_in(texts)
        case FilterOperator.ANY:
            return as_json.op("?|", is_comparison=True)(cast(texts, ARRAY(Text)))
        case FilterOperator.ALL:
            return as_json.op("?&", is_comparison=True)(cast(texts, ARRAY(Text)))
        case FilterOperator.CONTAINS:
            return or_(as_json.contains(texts), as_json.contains(values))
        case _ if isinstance(test.value, list):
            raise ValueError(f"the filter {test.operator.name} on {test.key!r} takes no list")
        case FilterOperator.TEXT_MATCH:
            return stored.like(f"%{test.value}%")
        case FilterOperator.TEXT_MATCH_INSENSITIVE:
            return stored.ilike(f"%{test.value}%")

    compare = _COMPARISONS[test.operator]
    is_equality = test.operator in (FilterOperator.EQ, FilterOperator.NE)
    # Text equals only the same text, so that user "007" never gets the notes of user "7". The
    # tenant is text in the index.
    is_text = isinstance(test.value, str)
    is_tenant = test.key == tenant and isinstance(test.value, int)
    number = None if is_equality and (is_text or is_tenant) else _number(texts[0])
    if number is None:
        return compare(stored, texts[0])
    as_numbers = compare(cast(stored, Numeric), literal(number, Numeric()))
    # Where the note's value is no number, a string such as "2026" still compares with it as text,
    # and a number differs from it but is neither above nor below.
    as_texts = compare(stored, texts[0]) if is_text or is_equality else None
    return case((func.pg_input_is_valid(stored, "numeric"), as_numbers), else_=as_texts)


def _number(value: str) -> Decimal | None:
    try:
        return Decimal(value)
    except InvalidOperation:
        return None
