"""Arranges what a turn's model sees of the past: the window's bounds, a summary, and recalled messages.

A bounded window is cut in blocks. Between two cuts each request extends the one before, so that the
provider's prompt cache keeps hitting. Memory is never changed.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from math import inf

from pixagent.errors import ProviderError
from pixagent.messages import Message, Text
from pixagent.runtime.asking import ask
from pixagent.runtime.effects import Block, Flow, Store
from pixagent.runtime.requests import Question
from pixagent.runtime.sizes import clipped, tokens_in, tokens_of
from pixagent.runtime.turn import Turn
from pixagent.runtime.window import Window, quoted
from pixagent.store import cuts, leases
from pixagent.store.contents import Content
from pixagent.store.memory import Filter
from pixagent.store.records import TurnRecord
from pixagent.store.transaction import Transaction

_TURNS_BETWEEN_CUTS = 12
_SUMMARY_TOKENS = 2_000
_BATCH_TOKENS = 50_000
_ASIDE_TOKENS = 20  # the words around a summary or recalled messages
_SUMMARISE = (
    "Write a summary of the conversation so far, with what any earlier summary says, to stand in for it "
    "from now on. Keep names, dates, numbers, decisions, preferences and open tasks. Call no tool. Reply "
    "with only the summary, in at most {words} words."
)


def arrange_context(turn: Turn) -> Flow[None]:
    if turn.job.memory is not None:
        return
    if bounds := turn.job.bounds:
        yield from _cut_if_full(turn, bounds)
    if turn.settings.max_context_tokens:
        window = turn.window
        window.show(window.latest(_fitting(_sizes(window.turns), _room(turn, _message_tokens(turn)))))
    if turn.settings.recall:
        yield from _recall(turn)


def _cut_if_full(turn: Turn, bounds: str) -> Flow[None]:
    """Keep at most half of the window. One outsize message does not cost the thread its past for good."""
    window, n_latest = turn.window, turn.job.n_latest or inf
    room = _room(turn, min(_message_tokens(turn), _share(turn)))
    sizes, counts = _sizes(window.turns), [record.message_count for record in reversed(window.turns)]
    if sum(sizes) <= room and sum(counts) <= n_latest:
        return
    roomy = max(len(sizes) - _TURNS_BETWEEN_CUTS, len(sizes) // 4, 1)
    kept = window.latest(min(roomy, _fitting(sizes, room / 2), _fitting(counts, n_latest / 2)))
    dropped, summary = window.turns[: len(sizes) - len(kept)], window.summary
    while dropped:
        batch = _next_batch(turn, dropped)
        if turn.settings.compact:
            summary = yield from _summarise(turn, Window(batch, summary=summary))
        yield from _store_cut(turn, bounds, batch[-1], summary)
        dropped = dropped[len(batch) :]
    turn.window = Window(kept, summary=summary)


def _next_batch(turn: Turn, dropped: Sequence[TurnRecord]) -> Sequence[TurnRecord]:
    """As many turns as one request can summarise. The turn after them starts on a user message."""
    if not turn.settings.compact:
        return dropped
    sizes = (tokens_of(record.remembered()) for record in dropped)
    count = _fitting(sizes, min(turn.settings.max_context_tokens or inf, _BATCH_TOKENS)) or 1
    answers = takewhile(lambda record: record.user_message is None, dropped[count:])
    return [*dropped[:count], *answers]


def _summarise(turn: Turn, window: Window) -> Flow[Content]:
    tokens = int(min(_share(turn), _SUMMARY_TOKENS))
    notice, turn.notice, turn.window = turn.notice, None, window
    turn.notes.append(_SUMMARISE.format(words=max(tokens // 2, 10)))
    call = yield from ask(turn, Question("summary", "none"))
    turn.notice = notice
    if not call.reply.text.strip():
        raise ProviderError(
            f"{call.model} gave an empty summary of the conversation. Try again.", "malformed"
        )
    return Content.of(clipped(call.reply.text.strip(), tokens))


def _store_cut(turn: Turn, bounds: str, after: TurnRecord, summary: Content | None) -> Flow[None]:
    def write(tx: Transaction) -> None:
        leases.fence(tx, turn.lease)
        cuts.add(tx, turn.started.conversation, bounds, after, summary)

    yield from Store(turn.database, write, synced=False)


def _recall(turn: Turn) -> Flow[None]:
    """A turn without a `user_id` recalls only from its own thread: other such threads may be anyone's."""
    job, window, settings = turn.job, turn.window, turn.settings
    since = window.since or turn.started.conversation.message_count + 1
    is_wide = settings.recall_scope == "user" and job.user_id is not None
    if since == 1 and not is_wide:
        return
    only = Filter(None if is_wide else job.conversation_id, job.user_id, shown=(job.conversation_id, since))
    hits = yield from Block(lambda: job.definition.search.find(job.message, settings.recall, only))
    fitting = hits[: _fitting([tokens_in(quoted(hit)) for hit in hits], _share(turn) - _ASIDE_TOKENS)]
    window.recalled = sorted(fitting, key=lambda hit: (hit.timestamp, hit.seq))
    window.show(window.turns)


def _share(turn: Turn) -> float:
    """The most that a summary may take, and the most that recalled messages may."""
    return (turn.settings.max_context_tokens or inf) / 4


def _room(turn: Turn, message_tokens: float) -> float:
    """The tokens left for the window's turns."""
    if turn.settings.max_context_tokens is None:
        return inf
    summary = turn.window.summary
    taken = tokens_in(turn.prompt.text) + tokens_in(turn.toolset.content.text) + message_tokens
    taken += tokens_in(summary.text) + _ASIDE_TOKENS if summary else 0
    return turn.settings.max_context_tokens - taken - (_share(turn) if turn.settings.recall else 0)


def _message_tokens(turn: Turn) -> int:
    return tokens_of([Message("user", (Text(turn.job.message + (turn.notice or "")), *turn.job.media))])


def _sizes(turns: Sequence[TurnRecord]) -> list[int]:
    """The tokens of each turn, the latest first."""
    return [tokens_of(record.remembered()) for record in reversed(turns)]


def _fitting(sizes: Iterable[int], room: float) -> int:
    """How many of the first sizes fit together."""
    return sum(1 for _ in takewhile(lambda total: total <= room, accumulate(sizes)))
