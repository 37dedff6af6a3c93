import asyncio
import random
from datetime import timedelta

import pytest

import stores
from conftest import Database
from corpus import NOTES, NOW, Note
from pg_decay import langchain, llamaindex

# Notes about one thing follow each other, so time tells much.
BY_TOPIC = sorted({note.text for note in NOTES}, key=lambda text: text[::-1])
CLUSTERED = [
    Note(text, NOW - timedelta(hours=3 * at), {"type": "chat", "user_id": "ann"})
    for at, text in enumerate(BY_TOPIC)
]
SHUFFLED = [
    note._replace(text=text)
    for note, text in zip(CLUSTERED, random.Random(1).sample(BY_TOPIC, len(BY_TOPIC)), strict=True)
]


def test_suggestion_is_the_extensions_for_this_collection_alone(database: Database) -> None:
    stores.add(clustered := stores.collection("clustered"), CLUSTERED)
    stores.add(shuffled := stores.collection("shuffled"), SHUFFLED)
    stores.add(
        in_columns := stores.table("plain", {"created_at": "timestamptz"}), CLUSTERED, lambda t: t
    )
    (in_llamaindex := stores.llamaindex("clustered")).add(stores.nodes(CLUSTERED))
    [(direct,)] = database.execute("SELECT decay_suggest('plain', 'created_at', NULL, 'embedding')")
    assert direct["time_helps"] and direct["policy"]["alpha"] < 1

    assert langchain.DecayStore(clustered, ts="created_at").suggest() == direct
    assert asyncio.run(langchain.DecayStore(in_columns, ts="created_at").asuggest()) == direct
    assert (
        llamaindex.DecayStore(in_llamaindex, ts="created_at", tenant="user_id").suggest() == direct
    )
    assert not langchain.DecayStore(shuffled, ts="created_at").suggest()["time_helps"]


def test_only_apply_writes_the_profile(database: Database) -> None:
    stores.add(store := stores.collection("applied"), CLUSTERED)
    ranked = langchain.DecayStore(store, ts="created_at", note_type="type", profile="chat")
    policy = ranked.suggest()["policy"]
    assert not database.execute("SELECT FROM decay_profiles WHERE profile = 'chat'").fetchall()
    ranked.suggest(apply=True)
    assert database.execute("SELECT decay_policy('chat')").fetchone() == (policy,)
    with pytest.raises(ValueError, match="its own policy"):
        langchain.DecayStore(store, ts="created_at", policy=policy).suggest(apply=True)
