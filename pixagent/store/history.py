"""Reads turns back: one turn, or the path that leads to one."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import CTE, ColumnElement, Select, bindparam, case, null, select, type_coerce

from pixagent.store import contents
from pixagent.store.columns import JsonText, among
from pixagent.store.records import ModelCall, TurnRecord
from pixagent.store.schema import model_calls, tool_calls, turns
from pixagent.store.transaction import Row, Transaction


def path_to_tip(*columns: ColumnElement[Any]) -> CTE:
    """The turn `:tip` and those before it, back to the one that holds the message `:since`."""
    wanted = select(turns.c.id, turns.c.prev, turns.c.seq, *columns)
    path = wanted.where(turns.c.id == bindparam("tip")).cte("path", recursive=True)
    return path.union_all(wanted.where(turns.c.id == path.c.prev, path.c.seq > bindparam("since")))


_path = path_to_tip(turns.c.detailed, turns.c.attachments, turns.c.user_message, turns.c.answer)
_WINDOW = select(_path).where(_path.c.seq >= bindparam("since"))
_WHOLE_MODEL_CALLS = (
    select(model_calls)
    .where(among(model_calls.c.turn, "turns"))
    .order_by(model_calls.c.turn, model_calls.c.position)
)
_WHOLE_TOOL_CALLS = select(tool_calls).where(among(tool_calls.c.turn, "turns"))
# An output that was shown cut may be huge, and later turns need only what was shown.
SHOWN_OUTPUT = type_coerce(case((tool_calls.c.told.is_(None), tool_calls.c.output)), JsonText).label("output")
_UNSHOWN = ("started_at", "options", "recalled", "note", "input_tokens")


def _as_shown(query: Select[Any]) -> Select[Any]:
    """A query for calls, with nulls for what is slow to decode and is shown to no later turn."""
    instead = {name: null().label(name) for name in _UNSHOWN} | {"output": SHOWN_OUTPUT}
    return query.with_only_columns(*(instead.get(column.name, column) for column in query.selected_columns))


_WHOLE = (_WHOLE_MODEL_CALLS, _WHOLE_TOOL_CALLS)
_SHOWN = (_as_shown(_WHOLE_MODEL_CALLS), _as_shown(_WHOLE_TOOL_CALLS))


def window(tx: Transaction, tip: int | None, since: int | None) -> list[TurnRecord]:
    """The turns up to `tip` whose messages are number `since` or later, from the first user message on."""
    if tip is None or since is None:
        return []
    rows = sorted(tx.all(_WINDOW, tip=tip, since=since), key=lambda row: row.seq)
    start = next((index for index, row in enumerate(rows) if row.user_message is not None), len(rows))
    return _records(tx, rows[start:], [row.id for row in rows[start:] if row.detailed], _SHOWN)


def record_of(tx: Transaction, row: Row) -> TurnRecord:
    """All that the turn in a row of `turns` has done."""
    return _records(tx, [row], [row.id], _WHOLE)[0]


def _records(tx: Transaction, rows: Sequence[Row], detailed: list[int], queries: Any) -> list[TurnRecord]:
    calls, runs = [tx.all(query, turns=detailed) for query in queries] if detailed else ([], [])
    references = [item for row in rows for item in row.attachments or ()]
    references += [item for run in runs if run.told for item in run.told["media"]]
    bodies = contents.load(tx, [item.get("digest") for item in references])

    records = {}
    for row in rows:
        media = contents.media_from(row.attachments, bodies) if row.attachments else ()
        records[row.id] = TurnRecord(row.id, row.user_message, media, row.answer, row.seq)
    stored_runs = {(run.turn, run.model_call, run.part): run for run in runs}
    for row in calls:
        call = ModelCall.from_row(row, records[row.turn].answer)
        records[row.turn].calls.append(call)
        for run in call.runs:
            if stored := stored_runs.get((row.turn, run.model_call, run.part)):
                run.restore(stored, bodies)
    return list(records.values())
