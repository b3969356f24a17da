"""Measure pixagent on SQLite and PostgreSQL, at a usual size and at ten times that, and print Markdown."""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from time import perf_counter

from benchmarks.harness import figure, machine, note, scratch, table
from benchmarks.scale import crowd, large, managing, providers, turns
from benchmarks.scale.sites import KINDS, Measure, Site, sites
from benchmarks.server import serving


@dataclass(frozen=True)
class Case:
    """`measure` gets a site and a size, which counts `unit`."""

    measure: Measure
    usual: int
    unit: str


CASES = {
    "providers": Case(providers.beside_sdks, 10, "messages in the window"),
    "window": Case(turns.unbounded_window, 200, "messages in an unbounded window"),
    "tools": Case(turns.many_tools, 5, "tools, and steps in a run"),
    "attachment": Case(turns.attachment, 1, "MB attached"),
    "agents": Case(managing.many_agents, 100, "agents"),
    "thread": Case(managing.long_thread, 100, "turns in a thread"),
    "large": Case(large.turn, 100_000, "messages stored"),
    "writes": Case(large.writes, 100_000, "messages stored"),
    "queries": Case(large.documented_queries, 100_000, "messages stored"),
    "cli": Case(large.command_line, 100_000, "messages stored"),
    "forget": Case(large.forget, 100_000, "messages stored"),
    "crowd": Case(crowd.converse, 5_000, "turns of 1,000 concurrent conversations, 1 s model"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=CASES, default=CASES, help="only these groups of rows")
    parser.add_argument("--db", nargs="+", choices=KINDS, default=KINDS, help="only this database")
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="multiples of the usual size")
    arguments = parser.parse_args()

    with scratch() as directory, serving() as server, sites(arguments.db, directory, server) as places:
        for key in (key for key in CASES if key in arguments.rows):
            start = perf_counter()
            print(_table(CASES[key], places, arguments.times), flush=True)
            note(f"({key} took {perf_counter() - start:.0f} s)\n")
        print(machine(), *(site.version() for site in places if site.is_postgres), sep=", ")


def _table(case: Case, places: list[Site], multiples: list[int]) -> str:
    columns = [(site, case.usual * multiple) for site in places for multiple in multiples]
    rows: dict[str, list[str]] = defaultdict(lambda: [""] * len(columns))
    for index, (site, size) in enumerate(columns):
        for title, value in site.run(case.measure, size):
            rows[title][index] = value if isinstance(value, str) else figure(value)
    header = [case.unit[0].upper() + case.unit[1:], *(f"{KINDS[s.kind]}, {size:,}" for s, size in columns)]
    return table(header, ([title, *cells] for title, cells in rows.items()))


if __name__ == "__main__":
    main()
