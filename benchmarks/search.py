"""The time and memory of `agent.search` as memory grows, beside a bare FTS5 query and NumPy product.

Threads hold 1,000 messages each. The embedder adds up a random vector for each word, so it takes no time
to speak of and similar texts have similar vectors.
"""

import argparse
import sqlite3
import statistics
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache
from multiprocessing import get_context

import numpy as np
import psutil

from benchmarks.harness import figure, machine, note, scratch, table
from benchmarks.texts import passage
from pixagent import Agent, MockModel
from pixagent.store.memory import Filter
from pixagent.words import terms_asked

THREAD, WIDTH, K = 1_000, 384, 20
QUERIES = [" ".join(passage(f"query {n}").split()[:9]) for n in range(40)]


@cache
def word_vector(word):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(WIDTH, np.float32)


def embed(texts):
    return np.array([sum(map(word_vector, text.split())) for text in texts])


def unit_vectors(texts):
    matrix = embed(texts)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def messages_of(thread):
    return [f"{passage(f'{thread} {n}')[:100]} {passage(f'{n} {thread}')[:99]}" for n in range(THREAD)]


def agent_on(db, embedder=embed):
    return Agent("search", model=MockModel(), db=db, embedder=embedder)


def grow(db, threads):
    agent = agent_on(db)
    for thread in threads:
        roles = ("user", "assistant") * (THREAD // 2)
        said = [
            {"role": role, "content": text} for role, text in zip(roles, messages_of(thread), strict=True)
        ]
        agent.conversation(str(thread), f"user {thread % 10}").append(said)
    agent.search("embed all of that", "0")


def median_ms(search):
    times = []
    for query in (QUERIES[0], *QUERIES):
        start = time.perf_counter()
        search(query)
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[1:])


def ours(db):
    words, hybrid, process = agent_on(db, None), agent_on(db), psutil.Process()
    row = [median_ms(lambda query, a=agent: a.search(query, "0", k=K)) for agent in (words, hybrid)]
    row.append(median_ms(lambda query: words.search(query, k=K)))
    before, start = process.memory_info().rss, time.perf_counter()
    hybrid.search("the first search of all", k=K)
    first = (time.perf_counter() - start) * 1000
    row.append(median_ms(lambda query: hybrid.search(query, k=K)))
    return [*row, first, (process.memory_info().rss - before) / 2**20]


def bare(path, threads):
    """FTS5 is asked for the same words as we are, which leaves out the commonest."""
    matrix = np.empty((threads * THREAD, WIDTH), np.float32)
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize=porter)")
        for thread in range(threads):
            texts = messages_of(thread)
            db.executemany("INSERT INTO texts VALUES (?)", zip(texts))
            matrix[thread * THREAD :][:THREAD] = unit_vectors(texts)
        db.commit()

        def search(query):
            terms = set(terms_asked(query))
            words = " OR ".join(f'"{word}"' for word in query.split() if terms & {*terms_asked(word)})
            db.execute(f"SELECT text FROM texts(?) ORDER BY rank LIMIT {K}", [words]).fetchall()
            np.argpartition(matrix @ embed([query])[0], -K)

        return median_ms(search)


def share_of_exact(db, threads, user_id):
    """How much of the exact top 20 by cosine the database's own vector search finds."""
    search = agent_on(db)._definition.search
    scope = search.database.read(lambda tx: search.finder.corpus.scope(tx, Filter(user_id=user_id)))
    texts = [text for thread in range(0, threads, 10 if user_id else 1) for text in messages_of(thread)]
    matrix, space, found = unit_vectors(texts), search.finder.caught_up(), 0
    for query in QUERIES:
        keys = space.nearest(query, scope)[0].tolist()
        near = search.database.read(lambda tx, keys=keys: search.finder.corpus.texts(tx, keys))
        found += len({texts[at] for at in np.argsort(matrix @ embed([query])[0])[-K:]} & {*near.values()})
    return found / K / len(QUERIES)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--db", help="the URL of an empty PostgreSQL database, in place of SQLite")
    options, rows, threads = parser.parse_args(), [], 0
    with scratch() as folder:
        db = options.db or str(folder / "agents.db")
        for size in options.sizes:
            note(f"{size:,} messages")
            in_new_process(grow, db, range(threads, threads := size // THREAD))
            figures = [*in_new_process(ours, db), in_new_process(bare, folder / f"{size}.db", threads)]
            rows.append([f"{size:,}", *map(figure, figures)])
        header = ["Messages", "One thread, words", "One thread, hybrid", "All, words", "All, hybrid"]
        print(machine(), table([*header, "First of all, hybrid", "MB held", "Bare, all"], rows), sep="\n\n")
        for user_id in ("user 0", None) if options.db else ():
            print(f"user_id={user_id}: {share_of_exact(db, threads, user_id):.1%} of the exact top {K}")


if __name__ == "__main__":
    main()
