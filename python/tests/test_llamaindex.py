import asyncio
from collections.abc import Callable
from typing import Any

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.vector_stores import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
)
from llama_index.vector_stores.postgres import PGVectorStore
from sqlalchemy import Select

import stores
from conftest import Uses
from corpus import CRISIS, NOTES, NOW, QUESTION, LlamaIndexModel, assert_ranking
from minilm import embed
from pg_decay.llamaindex import DecayStore

Passes = Callable[[dict[str, Any]], bool]


@pytest.fixture(scope="module")
def store() -> PGVectorStore:
    store = stores.llamaindex("ward")
    store.add(stores.nodes())
    return store


def where(key: str, operator: str, value: Any) -> MetadataFilters:
    test = MetadataFilter(key=key, operator=FilterOperator[operator], value=value)
    return MetadataFilters(filters=[test])


def search(ranked: DecayStore, filters: MetadataFilters | None = None) -> list[tuple[int, float]]:
    retriever = ranked.as_retriever(
        LlamaIndexModel(), similarity_top_k=10, filters=filters, vector_store_kwargs={"now": NOW}
    )
    return [(node.metadata["number"], node.get_score()) for node in retriever.retrieve(QUESTION)]


def test_retriever_puts_the_crisis_first_and_returns_the_stores_nodes(
    store: PGVectorStore, uses: Uses
) -> None:
    ranked = DecayStore(store, ts="created_at", note_type="type")
    index, retriever = ranked.create_index(), ranked.as_retriever(LlamaIndexModel())
    assert type(retriever) is VectorIndexRetriever
    own = VectorStoreIndex.from_vector_store(store, LlamaIndexModel()).as_retriever()
    crisis = own.retrieve(QUESTION)[1].node
    with uses(index):
        assert retriever.retrieve(QUESTION)[0].node == crisis and crisis.get_content() == CRISIS
    with uses(index):
        assert_ranking(search(ranked), 10)

    async def asynchronously() -> None:
        assert await ranked.acreate_index() == index
        # PostgreSQL may fix the plan of a prepared query at its sixth run.
        for _ in range(7):
            with uses(index):
                assert (await retriever.aretrieve(QUESTION))[0].node == crisis
        assert store._async_engine is not None
        await store._async_engine.dispose()

    asyncio.run(asynchronously())


@pytest.mark.parametrize(
    "filters",
    [
        where("type", "EQ", "admin"),
        where("type", "NE", "admin"),
        where("type", "GT", "protocol"),
        where("number", "LT", 100),
        where("number", "LTE", "100"),
        where("number", "GTE", 1400.5),
        where("ward", "EQ", 1.0),
        where("ward", "IN", [0, 2]),
        where("type", "NIN", ["admin", "protocol"]),
        where("tags", "ANY", ["day", "other"]),
        where("tags", "ALL", ["day", "urgent"]),
        where("tags", "CONTAINS", "night"),
        where("type", "TEXT_MATCH", "ee"),
        where("type", "TEXT_MATCH_INSENSITIVE", "EVENT"),
        where("absent", "IS_EMPTY", None),
        MetadataFilters(
            filters=[where("ward", "EQ", 0), where("type", "EQ", "admin")],
            condition=FilterCondition.OR,
        ),
        MetadataFilters(
            filters=[
                MetadataFilters(filters=[MetadataFilters(filters=[])]),
                where("ward", "EQ", 0),
            ],
            condition=FilterCondition.OR,
        ),
    ],
)
def test_filter_passes_the_rows_that_the_store_passes(
    store: PGVectorStore, filters: MetadataFilters
) -> None:
    query = VectorStoreQuery(embed(QUESTION), len(NOTES), filters=filters)
    ours = DecayStore(store, ts="created_at", tenant="ward").query(query).ids
    assert ours and sorted(ours) == sorted(store.query(query).ids or [])


@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        (where("user_id", "EQ", "o'brien"), lambda m: m["user_id"] == "o'brien"),
        (where("user_id", "IN", ["o'brien", ":a %s"]), lambda m: m["user_id"] == "o'brien"),
        (where("user_id", "EQ", "007"), lambda m: m["user_id"] == "007"),
        (where("user_id", "GT", 0), lambda m: m["user_id"] in ("7", "007")),
        (where("user_id", "NE", 7), lambda m: m["user_id"] in ("ann", "o'brien")),
        (where("user_id", "GT", "8"), lambda m: m["user_id"] in ("ann", "o'brien")),
        (where("it's :a %s", "IS_EMPTY", None), lambda m: True),
        (
            MetadataFilters(filters=[where("ward", "EQ", 0)], condition=FilterCondition.NOT),
            lambda m: m["ward"] != 0,
        ),
    ],
)
def test_keys_and_values_of_a_filter_stay_text(
    store: PGVectorStore, filters: MetadataFilters, passes: Passes
) -> None:
    ranked = DecayStore(store, ts="created_at", note_type="type")
    assert_ranking(search(ranked, filters), 10, passes)


def test_filter_on_the_tenant_narrows_the_index(store: PGVectorStore, uses: Uses) -> None:
    # By similarity alone, the search cannot skip old notes instead.
    ranked = DecayStore(store, ts="created_at", tenant="ward", policy={"alpha": 1})
    with uses(ranked.create_index(), most_entries=len(NOTES) // 2):
        assert_ranking(
            search(ranked, where("ward", "EQ", 1)), 10, lambda m: m["ward"] == 1, alpha=1
        )


def test_stores_own_query_hook_still_hides_rows(store: PGVectorStore) -> None:
    def only_ann(rows: Select[Any], model: Any, **_: Any) -> Select[Any]:
        return rows.where(model.metadata_["user_id"].astext == "ann").add_columns(model.id)

    hooked = stores.llamaindex("ward", customize_query_fn=only_ann)
    ranked = DecayStore(hooked, ts="created_at", note_type="type")
    assert_ranking(search(ranked), 10, lambda m: m["user_id"] == "ann")
    [node] = ranked.query(VectorStoreQuery(embed(QUESTION))).nodes or []
    assert node.metadata["custom_fields"] == {"id": node.metadata["number"] + 1}


def test_halfvec_and_jsonb_in_another_schema_use_the_index(uses: Uses) -> None:
    store = stores.llamaindex("half", schema_name="other", use_halfvec=True, use_jsonb=True)
    ranked = DecayStore(store, ts="created_at", note_type="type")
    ranked.add(stores.nodes())
    with uses(ranked.create_index()):
        assert search(ranked)[0][0] == NOTES[-1].metadata["number"]


def test_other_query_modes_are_refused(store: PGVectorStore) -> None:
    ranked = DecayStore(store, ts="created_at")
    with pytest.raises(ValueError, match="default query mode"):
        ranked.as_retriever(LlamaIndexModel(), vector_store_query_mode="hybrid").retrieve(QUESTION)


def test_index_over_the_wrapper_reads_and_deletes_the_stores_nodes() -> None:
    store = stores.llamaindex("deleting")
    ranked = DecayStore(store, ts="created_at")
    first, second, third = ranked.add(stores.nodes(NOTES[:3]))
    VectorStoreIndex.from_vector_store(ranked, LlamaIndexModel()).delete_nodes([first])
    assert {node.node_id for node in ranked.get_nodes([first, second, third])} == {second, third}
    ranked.clear()
    assert store.get_nodes([second, third]) == []

    async def asynchronously() -> None:
        first, second = await ranked.async_add(stores.nodes(NOTES[:2]))
        await ranked.adelete_nodes([first])
        assert [node.node_id for node in await ranked.aget_nodes([first, second])] == [second]
        await ranked.aclear()
        assert await store.aget_nodes([second]) == []
        await store.close()

    asyncio.run(asynchronously())
