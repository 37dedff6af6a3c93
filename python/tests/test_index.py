import random
from concurrent.futures import ThreadPoolExecutor
from time import sleep

import psycopg
import pytest
from langchain_postgres import PGVector, PGVectorStore
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DataError

import stores
from conftest import Database
from corpus import NOTES, QUESTION, LangChainModel
from pg_decay._sql import identifier, literal
from pg_decay.langchain import DecayStore

FEW = NOTES[-20:]
AMBIGUOUS = {"created_at": "03/04/2026"}


def indexes(database: Database) -> dict[str, bool]:
    """The package's indexes, and whether each is valid."""
    query = """SELECT relname, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE starts_with(relname, 'ix_decay_')"""
    return {name: valid for name, valid in database.execute(query)}


def test_odd_dates_and_dimensions_of_one_collection_do_not_affect_another() -> None:
    ours, theirs = stores.collection("tidy"), stores.collection("untidy")
    stores.add(ours, FEW)
    theirs.add_embeddings(["before"], [[1.0, 2.0]], [AMBIGUOUS])
    ranked = DecayStore(ours, ts="created_at")
    ranked.create_index()
    theirs.add_embeddings(["after"], [[1.0, 2.0]], [{"created_at": "last Tuesday"}])
    assert len(ranked.similarity_search(QUESTION, 100)) == len(FEW)
    with pytest.raises(DataError, match="03/04/2026"):
        ours.add_texts(["ours"], [AMBIGUOUS])


def test_failed_build_names_the_date_and_leaves_no_index(database: Database) -> None:
    stores.add(store := stores.collection("odd"), FEW)
    store.add_texts([QUESTION], [AMBIGUOUS])
    before = indexes(database)
    with pytest.raises(DataError, match="03/04/2026"):
        DecayStore(store, ts="created_at").create_index()
    assert indexes(database) == before

    lenient = DecayStore(store, ts="created_at", on_error="null")
    lenient.create_index()
    store.add_texts([QUESTION], [AMBIGUOUS])
    scores = {
        found.page_content: score for found, score in lenient.similarity_search_with_score(QUESTION)
    }
    # All of alpha for its similarity, and nothing for recency.
    assert scores[QUESTION] == pytest.approx(0.6)


def test_store_keeps_one_index_through_new_arguments_and_a_new_collection(
    database: Database,
) -> None:
    before = indexes(database)
    stores.add(store := stores.collection("changing"), FEW)
    first = DecayStore(store, ts="created_at").create_index()
    oid = "SELECT %s::regclass::oid"
    built = database.execute(oid, [first]).fetchone()
    assert DecayStore(store, ts="created_at").create_index() == first
    assert database.execute(oid, [first]).fetchone() == built

    second = DecayStore(store, ts="created_at", note_type="type").create_index()
    assert indexes(database) == before | {second: True}
    anew = stores.collection("changing", pre_delete_collection=True)
    third = DecayStore(anew, ts="created_at", note_type="type").create_index(concurrently=False)
    assert indexes(database) == before | {third: True} and len({first, second, third}) == 3


def test_stores_on_two_vector_columns_of_one_table_each_keep_an_index(database: Database) -> None:
    stores.add(old := stores.table("two_models", {}), FEW)
    database.execute("ALTER TABLE two_models ADD newer vector(384)")
    new = PGVectorStore.create_sync(
        old._engine, LangChainModel(), "two_models", embedding_column="newer"
    )
    before = indexes(database)
    names = {DecayStore(store, ts="created_at").create_index() for store in (old, new)}
    assert len(names) == 2 and indexes(database) == before | dict.fromkeys(names, True)


def test_extension_that_is_missing_or_off_the_search_path_is_named(database: Database) -> None:
    database.execute("CREATE DATABASE without_decay TEMPLATE template0")
    store = PGVector(LangChainModel(), connection=f"{stores.PSYCOPG}/without_decay")
    stores.add(store, FEW)
    ranked = DecayStore(store, ts="created_at")
    with pytest.raises(RuntimeError, match="CREATE EXTENSION pg_decay"):
        ranked.similarity_search(QUESTION)
    with pytest.raises(RuntimeError, match="CREATE EXTENSION pg_decay"):
        ranked.suggest()

    with psycopg.connect(dbname="without_decay") as other:
        other.execute("CREATE SCHEMA extensions; CREATE EXTENSION pg_decay SCHEMA extensions")
    with pytest.raises(RuntimeError, match="'extensions'.*search_path"):
        ranked.create_index()
    url = f"{stores.PSYCOPG}/without_decay?options=-csearch_path=public,extensions"
    ranked = DecayStore(PGVector(LangChainModel(), connection=url), ts="created_at")
    ranked.create_index()
    assert ranked.similarity_search(QUESTION)[0].page_content == FEW[-1].text


def test_writers_go_on_during_a_build_and_a_cancelled_one_leaves_nothing(
    database: Database,
) -> None:
    stores.add(store := stores.collection("busy"), FEW)
    before = indexes(database)
    waiting = (
        "SELECT pid FROM pg_stat_progress_create_index WHERE phase LIKE 'waiting for writers%'"
    )
    with ThreadPoolExecutor() as pool, psycopg.connect() as writer:
        writer.execute("LOCK langchain_pg_embedding IN ROW EXCLUSIVE MODE")
        build = pool.submit(DecayStore(store, ts="created_at").create_index)
        while not (builder := database.execute(waiting).fetchone()):
            assert not build.done(), build.result()
            sleep(0.01)
        stores.add(store, FEW)
        database.execute("SELECT pg_cancel_backend(%s)", builder)
    assert "canceling statement" in str(build.exception())
    assert indexes(database) == before


def test_workers_that_start_together_end_with_one_index_each_collection(database: Database) -> None:
    for name in ("left", "right"):
        stores.add(stores.collection(name), FEW)
    workers = [
        DecayStore(stores.collection(name), ts="created_at") for name in ["left", "right"] * 2
    ]
    before = indexes(database)
    with ThreadPoolExecutor(len(workers)) as pool:
        names = set(pool.map(DecayStore.create_index, workers))
    assert len(names) == 2 and indexes(database) == before | dict.fromkeys(names, True)


def test_misspelt_key_is_refused_with_the_keys_that_exist() -> None:
    stores.add(store := stores.collection("typo"), FEW)
    with pytest.raises(ValueError, match="ts='Created_At'.*'created_at'"):
        DecayStore(store, ts="Created_At").create_index()
    with pytest.raises(ValueError, match="note_type='kind'.*'type'"):
        DecayStore(store, ts="created_at", note_type="kind").suggest()
    with pytest.warns(UserWarning, match="ts='created'.*'created_at'"):
        DecayStore(store, ts="created").similarity_search(QUESTION)


def test_names_with_punctuation_work_from_the_index_to_the_search() -> None:
    key = 'it\'s "when" :a %(b)s \\ $1 日時'
    for store in (stores.collection(key), stores.table("Ward notes (é)", {})):
        store.add_texts([note.text for note in FEW], [{key: note.time.isoformat()} for note in FEW])
        ranked = DecayStore(store, ts=key)
        ranked.create_index()
        assert ranked.similarity_search(QUESTION)[0].page_content == FEW[-1].text


@pytest.mark.parametrize("url", [stores.PSYCOPG, stores.PSYCOPG2])
def test_any_text_comes_back_from_a_literal_and_an_identifier(url: str) -> None:
    rng = random.Random(1)
    pieces = [*"'\"\\:%$?{};-+ \naU&é😀", "%s", "%(a)s", ":a", "/*", "0041"]
    with create_engine(url).connect() as connection:
        for _ in range(300):
            value = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
            result = connection.execute(text(f"SELECT {literal(value)} AS {identifier(value)}"))
            assert result.mappings().one() == {value: value}
