"""Shows that decay_evaluate agrees with trec_eval where no scores tie."""

import math
import random
from statistics import mean

import psycopg
import pytrec_eval

random.seed(1)
documents = [f"d{number}" for number in range(60)]
# trec_eval keeps scores in single precision, so these are whole numbers.
scores = {
    f"q{number}": {d: float(rank) for rank, d in enumerate(random.sample(documents, 60))}
    for number in range(200)
}
grades = {
    query: {d: random.randint(1, 3) for d in random.sample(documents, random.randint(1, 15))}
    for query in scores
}
rows = [(q, score, grades[q].get(d)) for q in scores for d, score in scores[q].items()]

with psycopg.connect() as connection:
    connection.execute("CREATE TEMP TABLE pairs (query_id text, score float8, grade int)")
    connection.cursor().executemany("INSERT INTO pairs VALUES (%s, %s, %s)", rows)
    for k in (1, 5, 10, 30):
        sql = "SELECT decay_evaluate(query_id, score, grade, %s) FROM pairs"
        [(ours,)] = connection.execute(sql, [k])
        top = {q: {d: s for d, s in scores[q].items() if s >= 60 - k} for q in scores}
        measures = {"mrr": "recip_rank", "recall": f"recall_{k}", "ndcg": f"ndcg_cut_{k}"}
        theirs = pytrec_eval.RelevanceEvaluator(grades, set(measures.values())).evaluate(top)
        for name, measure in measures.items():
            expected = mean(query[measure] for query in theirs.values())
            assert math.isclose(ours[name], expected, abs_tol=1e-12), (k, name, ours, expected)
        print(ours)
