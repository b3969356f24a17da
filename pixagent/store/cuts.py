"""Where a bounded window starts, and the summary of what came before.

A cut belongs to the last turn that it leaves out. So forks share it, a rewind to before it undoes it,
and it is erased with that turn.
"""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from pixagent.store import contents
from pixagent.store.contents import Content
from pixagent.store.records import TurnRecord, now
from pixagent.store.schema import cuts, spans, turns
from pixagent.store.transaction import Row, Transaction

_on_span = cuts.alias()
_last_on_span = (
    select(_on_span.c.id)
    .where(_on_span.c.branch == spans.c.branch, _on_span.c.seq <= spans.c.last_seq)
    .where(_on_span.c.bounds == bindparam("bounds"), _on_span.c.message_count <= bindparam("length"))
    .order_by(_on_span.c.seq.desc())
    .limit(1)
)
_LATEST = (
    select(cuts.c.since, cuts.c.summary)
    .join_from(spans, cuts, cuts.c.id == _last_on_span.scalar_subquery())
    .where(spans.c.conversation == bindparam("conversation"))
    .order_by(cuts.c.since.desc())
    .limit(1)
)
_PLACE = select(turns.c.branch, turns.c.seq).where(turns.c.id == bindparam("turn"))


class Cut(NamedTuple):
    since: int = 1
    summary: Content | None = None


def latest(tx: Transaction, conversation: Row, bounds: str) -> Cut:
    row = tx.first(_LATEST, conversation=conversation.id, length=conversation.message_count, bounds=bounds)
    if row is None:
        return Cut()
    return Cut(row.since, row.summary and Content(contents.load(tx, [row.summary])[row.summary], row.summary))


def add(tx: Transaction, conversation: Row, bounds: str, after: TurnRecord, summary: Content | None) -> None:
    [place] = tx.all(_PLACE, turn=after.id)
    if summary:
        contents.save(tx, {summary.digest: summary.text}, after.id)
    tx.insert(
        cuts,
        turn=after.id,
        branch=place.branch,
        seq=place.seq,
        since=place.seq + after.message_count,
        message_count=conversation.message_count,
        bounds=bounds,
        created_at=now(),
        summary=summary and summary.digest,
    )
