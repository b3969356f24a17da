"""The results as Markdown tables and as a chart."""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from benchmarks.harness import figure, table
from benchmarks.peers.entrants import BARE, OURS, PEERS, Entrant
from benchmarks.peers.workloads import Result, Workload

Results = dict[Workload, dict[Entrant, Result]]

_COSTS = (
    ("chat", "Peak memory, one conversation (MB)", "peak_memory", 1e6),
    ("concurrent", "Peak memory, 100 async conversations (MB)", "peak_memory", 1e6),
    ("long", "Disk per turn of 400 characters (KB)", "bytes_per_turn", 1e3),
)
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _LINE = 400, 105, 230, 18


def times(results: Results, versions: dict[Entrant, str]) -> str:
    def row(workload: Workload, of: dict[Entrant, Result]) -> list[str]:
        fastest = min((result.ms for entrant, result in of.items() if entrant in PEERS), default=None)
        return [
            workload.title,
            *(figure(of[entrant].ms) if entrant in of else "" for entrant in versions),
            f"**{fastest / of[OURS].ms:.2f}x**" if fastest else "",
            f"{of[OURS].ms / of[BARE].ms:.2f}x",
        ]

    titles = [f"{entrant.title} {version}" for entrant, version in versions.items()]
    header = ["Median, ms", *titles, "Fastest peer ÷ pixagent", "pixagent ÷ bare SDK"]
    return table(header, [row(*item) for item in results.items()])


def costs(results: Results, entrants: list[Entrant]) -> str:
    rows = []
    for key, title, name, unit in _COSTS:
        for of in (of for workload, of in results.items() if workload.key == key):
            values = (getattr(of.get(entrant), name, None) for entrant in entrants)
            rows.append([title, *(figure(value and value / unit) for value in values)])
    return table(["", *(entrant.title for entrant in entrants)], rows) if rows else ""


def chart(results: Results) -> str:
    """A panel of bars for each workload, each to its own scale."""
    panel_height = _LINE * (max(map(len, results.values())) + 2)
    width, height = 2 * _PANEL_WIDTH, panel_height * ((len(results) + 1) // 2) + _LINE
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        "<title>Median milliseconds for each workload. Shorter is better.</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, (workload, of) in enumerate(results.items()):
        x, y = 12 + index % 2 * _PANEL_WIDTH, 24 + index // 2 * panel_height
        lines += [f'<g transform="translate({x} {y})">', *_panel(workload, of), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(workload: Workload, of: dict[Entrant, Result]) -> Iterator[str]:
    yield f'<text font-weight="bold">{escape(workload.title)} (ms)</text>'
    slowest = max(result.ms for result in of.values())
    for index, (entrant, result) in enumerate(of.items(), 1):
        y, length = index * _LINE, round(_BAR_WIDTH * result.ms / slowest)
        colour = {OURS: "#0969da", BARE: "#d1d9e0"}.get(entrant, "#818b98")
        yield (
            f'<text y="{y}">{entrant.title}</text>'
            f'<rect x="{_LABEL_WIDTH}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>'
            f'<text x="{_LABEL_WIDTH + length + 5}" y="{y}">{figure(result.ms)}</text>'
        )
