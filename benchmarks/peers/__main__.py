"""Time pixagent beside its peers and the bare SDK, and print Markdown tables."""

import argparse
import compileall
from dataclasses import replace
from pathlib import Path

from benchmarks import ROOT
from benchmarks.harness import home, machine, note, scratch
from benchmarks.peers import report
from benchmarks.peers.entrants import BARE, OURS, PEERS, stopping_pixeltable
from benchmarks.peers.workloads import WORKLOADS, measure
from benchmarks.server import serving


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    rows, peers = [workload.key for workload in WORKLOADS], [peer.key for peer in PEERS]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows, help="only these workloads")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="only these peers, or none")
    parser.add_argument("--quick", action="store_true", help="a quarter of the rounds")
    parser.add_argument("--chart", type=Path, default=home() / "peers.svg", help="where to write the chart")
    arguments = parser.parse_args()

    entrants = [OURS, *(peer for peer in PEERS if peer.key in arguments.peers), BARE]
    note(f"Installing into {home()}")
    versions = {entrant: entrant.install() for entrant in entrants}
    compileall.compile_dir(ROOT / "pixagent", quiet=1)  # as the peers were when installed
    results = {}
    with scratch() as directory, stopping_pixeltable(directory), serving() as server:
        for workload in (workload for workload in WORKLOADS if workload.key in arguments.rows):
            note(workload.title)
            if arguments.quick:
                workload = replace(workload, rounds=workload.rounds // 4)
            results[workload] = measure(workload, entrants, server, directory)
    print(report.times(results, versions), report.costs(results, entrants), machine(), sep="\n")
    arguments.chart.write_text(report.chart(results))
    note(f"The chart is in {arguments.chart}")


if __name__ == "__main__":
    main()
