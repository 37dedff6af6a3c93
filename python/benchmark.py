"""Times each wrapper beside its store's own search. `cargo xtask bench-python` runs it.

The two take turns, through the framework's retriever. The query's embedding is cached, so the
model's time hides nothing. With 20 notes the server has next to no work, and the ratio shows the
package's own overhead. With more, both searches use the `decay` index, which also serves a plain
distance, so the store's own is faster here than it was before `create_index`.
"""

from collections.abc import Callable
from statistics import median
from time import perf_counter

from langchain_postgres import PGVector, PGVectorStore
from llama_index.core import VectorStoreIndex

import stores
from corpus import NOTES, QUESTION, LlamaIndexModel, Note
from pg_decay import langchain, llamaindex

K = 10
ROUNDS = 1000
Search = Callable[[str], object]


def of_langchain(store: PGVector | PGVectorStore, notes: list[Note]) -> list[Search]:
    # PGVector inserts a batch in one statement, which takes at most 65,535 parameters.
    for start in range(0, len(notes), 5000):
        stores.add(store, notes[start : start + 5000])
    ranked = langchain.DecayStore(store, ts="created_at", note_type="type")
    ranked.create_index()
    return [each.as_retriever(search_kwargs={"k": K}).invoke for each in (store, ranked)]


def of_llamaindex(name: str, notes: list[Note]) -> list[Search]:
    store, model = stores.llamaindex(name), LlamaIndexModel()
    store.add(stores.nodes(notes))
    ranked = llamaindex.DecayStore(store, ts="created_at", note_type="type")
    ranked.create_index()
    own = VectorStoreIndex.from_vector_store(store, model).as_retriever(similarity_top_k=K)
    return [own.retrieve, ranked.as_retriever(model, similarity_top_k=K).retrieve]


def report(name: str, count: int, searches: list[Search]) -> None:
    def milliseconds(search: Search) -> float:
        start = perf_counter()
        search(QUESTION)
        return 1000 * (perf_counter() - start)

    rounds = [[milliseconds(search) for search in searches] for _ in range(ROUNDS)]
    own, wrapped = (median(times) for times in zip(*rounds, strict=True))
    print(f"| {name} | {count:,} | {own:.2f} | {wrapped:.2f} | {wrapped / own:.2f} |")


print("| Store | Notes | Its own search, ms | DecayStore, ms | Ratio |\n|---|---|---|---|---|")
for count in (20, 10_000):
    notes, name = [NOTES[at % len(NOTES)] for at in range(count)], f"notes_{count}"
    report("LangChain `PGVector`", count, of_langchain(stores.collection(name), notes))
    report("LangChain `PGVectorStore`", count, of_langchain(stores.table(name, {}), notes))
    report("LlamaIndex `PGVectorStore`", count, of_llamaindex(name, notes))
