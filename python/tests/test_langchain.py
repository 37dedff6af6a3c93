import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStoreRetriever
from langchain_postgres import PGEngine, PGVector, PGVectorStore
from langchain_postgres.v2 import indexes
from langchain_postgres.vectorstores import DistanceStrategy

import stores
from conftest import Database, Uses
from corpus import CRISIS, NOTES, NOW, QUESTION, THERAPY, LangChainModel, assert_ranking, best
from pg_decay.langchain import DecayStore

Store = PGVector | PGVectorStore
COLUMNS = {"created_at": "timestamptz", "type": "varchar", "user_id": "text", "ward": "int"}


@pytest.fixture(scope="module", params=["PGVector", "PGVectorStore", "PGVectorStore with columns"])
def store(request: pytest.FixtureRequest) -> Store:
    store: Store
    if request.param == "PGVector":
        stores.add(stores.collection("neighbour"), NOTES[-2:])
        stores.add(store := stores.collection("ward"))
    elif request.param == "PGVectorStore":
        stores.add(store := stores.table("in_json", {}))
    else:
        stores.add(store := stores.table("in_columns", COLUMNS, stores.PSYCOPG), time=lambda t: t)
    return store


def search(ranked: DecayStore, k: int = 10, **kwargs: Any) -> list[tuple[int, float]]:
    found = ranked.similarity_search_with_score(QUESTION, k, now=NOW, **kwargs)
    return [(document.metadata["number"], score) for document, score in found]


def test_retriever_puts_the_crisis_first_and_returns_the_stores_documents(
    store: Store, uses: Uses
) -> None:
    ranked = DecayStore(store, ts="created_at", note_type="type")
    index, retriever = ranked.create_index(), ranked.as_retriever()
    assert type(retriever) is VectorStoreRetriever
    with uses(index):
        documents = retriever.invoke(QUESTION)
    with uses(index):
        assert asyncio.run(retriever.ainvoke(QUESTION)) == documents
    therapy, crisis = store.similarity_search(QUESTION, 2)
    assert (therapy.page_content, crisis.page_content) == (THERAPY, CRISIS)
    assert len(documents) == 4 and documents[0] == crisis


def test_scores_are_the_true_top_also_once_the_driver_has_prepared_the_query(
    store: Store, uses: Uses
) -> None:
    ranked = DecayStore(store, ts="created_at", note_type="type")
    index = ranked.create_index()
    # psycopg prepares a query at its sixth run, and five runs later PostgreSQL may fix its plan.
    for _ in range(13):
        with uses(index):
            found = search(ranked)
    assert_ranking(found, 10)


@pytest.mark.parametrize(
    ("filter", "passes"),
    [
        ({"user_id": "o'brien"}, lambda m: m["user_id"] == "o'brien"),
        ({"type": {"$in": ["admin", "protocol"]}}, lambda m: m["type"] in ("admin", "protocol")),
        (
            {"$or": [{"ward": 1}, {"number": {"$lt": 99}}]},
            lambda m: m["ward"] == 1 or m["number"] < 99,
        ),
    ],
)
def test_filter_applies_before_the_limit(
    store: Store, filter: dict[str, Any], passes: Callable[[dict[str, Any]], bool]
) -> None:
    ranked = DecayStore(store, ts="created_at", note_type="type")
    ranked.create_index()
    assert_ranking(search(ranked, filter=filter), 10, passes)


def test_filter_on_the_tenant_narrows_the_index(store: Store, uses: Uses) -> None:
    # By similarity alone, the search cannot skip old notes instead.
    ranked = DecayStore(store, ts="created_at", tenant="ward", policy={"alpha": 1})
    with uses(ranked.create_index(), most_entries=len(NOTES) // 2):
        assert_ranking(search(ranked, filter={"ward": 1}), 10, lambda m: m["ward"] == 1, alpha=1)
    both = {"$and": [{"ward": {"$eq": 2}}, {"number": {"$gt": 5}}]}
    assert_ranking(
        search(ranked, filter=both), 10, lambda m: m["ward"] == 2 and m["number"] > 5, alpha=1
    )
    either = {"$or": [{"ward": 0}, {"ward": 1}]}
    assert_ranking(search(ranked, filter=either), 10, lambda m: m["ward"] != 2, alpha=1)


def test_profile_or_policy_sets_the_ranking(store: Store, database: Database) -> None:
    database.execute("""SELECT decay_apply('{"alpha": 0.9}', 'it''s')""")
    for ranked in (
        DecayStore(store, ts="created_at", profile="it's"),
        DecayStore(store, ts="created_at", policy={"alpha": 0.9}),
    ):
        assert_ranking(search(ranked), 10, alpha=0.9, half_lives={})
    never_fading = DecayStore(
        store, ts="created_at", policy={"default_half_life_hours": float("inf")}
    )
    assert never_fading.similarity_search(QUESTION)[0].page_content == THERAPY


def test_score_threshold_drops_lower_scores(store: Store) -> None:
    first, second, third = best(3).items()
    retriever = DecayStore(store, ts="created_at", note_type="type").as_retriever(
        search_type="similarity_score_threshold",
        search_kwargs={"score_threshold": (second[1] + third[1]) / 2, "now": NOW},
    )
    assert [found.metadata["number"] for found in retriever.invoke(QUESTION)] == [
        first[0],
        second[0],
    ]


def test_writes_reach_the_store(store: Store) -> None:
    ranked = DecayStore(store, ts="created_at")
    created_at = store.similarity_search(CRISIS, 1)[0].metadata["created_at"]
    ids = ranked.as_retriever().add_documents(
        [Document(QUESTION, metadata={"created_at": created_at})]
    )
    assert ranked.similarity_search(QUESTION, 1) == ranked.get_by_ids(ids)
    ranked.delete(ids)
    assert store.get_by_ids(ids) == []


def test_what_it_cannot_do_is_refused(store: Store) -> None:
    ranked = DecayStore(store, ts="created_at")
    with pytest.raises(NotImplementedError, match="MMR"):
        ranked.as_retriever(search_type="mmr").invoke(QUESTION)
    with pytest.raises(TypeError, match="filters"):
        ranked.similarity_search(QUESTION, filters={"ward": 1})
    with pytest.raises(ValueError, match="Expected a dictionary"):
        DecayStore(store, ts="created_at", tenant="ward").similarity_search(
            QUESTION, filter={"$and": ["ward"]}
        )
    with pytest.raises(ValueError, match="time zone"):
        ranked.similarity_search(QUESTION, now=NOW.replace(tzinfo=None))
    with pytest.raises(ValueError, match="'\\+09:00'"):
        DecayStore(store, ts="created_at", zone="+09:00")
    with pytest.raises(ValueError, match="not both"):
        DecayStore(store, ts="created_at", profile="archive", policy={})
    with pytest.raises(TypeError, match="VectorStoreRetriever"):
        DecayStore(store.as_retriever(), ts="created_at")  # type: ignore[arg-type]


def test_store_in_async_mode_works_from_its_first_call(uses: Uses) -> None:
    stores.add(stores.collection("async"))

    async def work() -> None:
        store = PGVector(
            LangChainModel(), connection=stores.PSYCOPG, collection_name="async", async_mode=True
        )
        ranked = DecayStore(store, ts="created_at", note_type="type")
        with uses(await ranked.acreate_index()):
            found = await ranked.asimilarity_search_with_score(QUESTION, 10, now=NOW)
        assert_ranking([(document.metadata["number"], score) for document, score in found], 10)
        with pytest.raises(ValueError, match="async mode"):
            ranked.similarity_search(QUESTION)

    asyncio.run(work())


def test_each_distance_gives_the_cosine_of_unit_vectors(uses: Uses) -> None:
    stores.add(stores.collection("distances"))
    stores.add(stores.table("distances", {}))
    engine = PGEngine.from_connection_string(stores.ASYNCPG)
    same_notes: list[Store] = [
        *(stores.collection("distances", distance_strategy=each) for each in DistanceStrategy),
        *(
            PGVectorStore.create_sync(engine, LangChainModel(), "distances", distance_strategy=each)
            for each in indexes.DistanceStrategy
        ),
    ]
    for store in same_notes:
        ranked = DecayStore(store, ts="created_at", note_type="type")
        with uses(ranked.create_index()):
            assert_ranking(search(ranked), 10)


TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize(
    ("column_type", "stored", "meant"),
    [
        ("timestamp", lambda t: t.astimezone(TOKYO).replace(tzinfo=None), lambda t: t),
        ("text", lambda t: f"{t.astimezone(TOKYO):%Y-%m-%d %H:%M:%S}", lambda t: t),
        ("bigint", lambda t: int(t.timestamp() * 1000), lambda t: t),
        ("float8", datetime.timestamp, lambda t: t),
        (
            "date",
            lambda t: t.astimezone(TOKYO).date(),
            lambda t: datetime.combine(t.astimezone(TOKYO), time(), TOKYO).astimezone(UTC),
        ),
    ],
)
def test_time_column_of_any_type_is_read_in_the_given_zone(
    column_type: str,
    stored: Callable[[datetime], object],
    meant: Callable[[datetime], datetime],
    database: Database,
) -> None:
    database.execute(
        f"CREATE TYPE kind_{column_type} AS ENUM ('acute_event', 'sleep_log', 'protocol', 'admin', 'therapy')"
    )
    columns = {"created_at": column_type, "type": f"kind_{column_type}"}
    stores.add(store := stores.table(f"as_{column_type}", columns), NOTES[-50:], stored)
    ranked = DecayStore(store, ts="created_at", note_type="type", zone="Asia/Tokyo")
    ranked.create_index()
    added = [note.metadata for note in NOTES[-50:]]
    assert_ranking(search(ranked), 10, added.__contains__, time=lambda note: meant(note.time))
