"""Cost and tokens by day, as an image in colours that suit any theme."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta

from markupsafe import Markup

from pixagent.display import figures, tables
from pixagent.display.markup import AMBER, BLUE, GREEN, GREY, folded, image, muted, tag
from pixagent.messages import Json
from pixagent.store.rows import Rows

_FEWEST_DAYS, _MOST_DAYS = 7, 366
_PANEL, _AXIS, _PLOT, _TOP, _FLOOR = 380, 80, 288, 26, 126  # pixels


def usage(rows: Rows) -> Markup:
    if not rows:
        return muted("No requests in this period.")
    by_day = {date.fromisoformat(row["day"]): row for row in rows}
    count = min(max((max(by_day) - min(by_day)).days + 1, _FEWEST_DAYS), _MOST_DAYS)
    days = {day: by_day.get(day, {}) for day in (max(by_day) - timedelta(n) for n in reversed(range(count)))}
    cost = _panel(days, {"cost_usd": GREEN}, figures.dollars)
    tokens = _panel(days, {"input_tokens": BLUE, "output_tokens": AMBER}, "{:,.0f}".format)
    panels = [tag("g", *cost), tag("g", *tokens, transform=f"translate({_PANEL})")]
    svg = tag(
        "svg",
        *panels,
        style=f"font:12px sans-serif;fill:{GREY}",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {2 * _PANEL} {_FLOOR + 22}",
    )
    chart = image(
        "image/svg+xml", svg.encode(), "Cost and tokens by day", f"width:{2 * _PANEL}px;max-width:100%"
    )
    return chart + folded(_summary(rows), tables.plain(rows[::-1], len(rows)))


def _summary(rows: Rows) -> str:
    costs, unpriced = [cost for cost in rows["cost_usd"] if cost is not None], sum(rows["unpriced"])
    return figures.joined(
        figures.counted(sum(rows["requests"]), "request"),
        figures.tokens(sum(rows["input_tokens"]), sum(rows["output_tokens"])),
        figures.dollars(sum(costs) if costs else None),
        f"{unpriced:,} with no known price" if unpriced else None,
    )


def _panel(days: dict[date, Json], series: dict[str, str], label: Callable[[float], str]) -> Iterator[Markup]:
    """One bar a day, in which the series are stacked."""
    peak = max(sum(row.get(name) or 0 for name in series) for row in days.values())
    legend = [tag("tspan", f"■ {name} ", fill=colour) for name, colour in series.items()]
    yield tag("text", *legend, x=_AXIS, y=13)
    for y, text in ((_TOP, label(peak) if peak else ""), (_FLOOR, "0")):
        yield tag("path", d=f"M{_AXIS} {y}h{_PLOT}", stroke=GREY, opacity=0.4)
        yield tag("text", text, x=_AXIS - 6, y=y + 4, style="text-anchor:end")
    yield tag("text", str(min(days)), x=_AXIS, y=_FLOOR + 16)
    yield tag("text", str(max(days)), x=_AXIS + _PLOT, y=_FLOOR + 16, style="text-anchor:end")
    slot = _PLOT / len(days)
    for index, row in enumerate(days.values()):
        top = float(_FLOOR)
        for name in filter(row.get, series):
            height = (_FLOOR - _TOP) * row[name] / peak
            top -= height
            box = {"x": _AXIS + slot * (index + 0.1), "y": top, "width": slot * 0.8, "height": height}
            yield tag("rect", style=f"fill:{series[name]}", **{key: f"{n:.1f}" for key, n in box.items()})
