"""What a model is shown of the past."""

from collections.abc import Sequence
from itertools import dropwhile

from pixagent.messages import Message, Text
from pixagent.store.contents import Content
from pixagent.store.memory import Hit
from pixagent.store.records import ToolRun, TurnRecord
from pixagent.values import as_text, shorten

_NOTICE_CALLS = 50
_NOTICE_CHARACTERS = 500
_RECALLED_CHARACTERS = 2_000


class Window:
    """Whole turns, oldest first, so that no call is parted from its result; or the caller's own messages.

    A summary of older turns comes before them. Recalled messages, which change with every turn, come
    after them, where they spoil no cached prefix.
    """

    def __init__(
        self,
        turns: Sequence[TurnRecord],
        given: Sequence[Message] | None = None,
        summary: Content | None = None,
        recalled: Sequence[Hit] = (),
    ) -> None:
        self._given = given
        self.summary = summary
        self.recalled = recalled
        self.show(turns)

    def show(self, turns: Sequence[TurnRecord]) -> None:
        self.turns = turns
        self.tip = turns[-1].id if turns else None
        self.since = turns[0].seq if turns else None
        self.messages = [
            *_aside("a summary of the earlier conversation", [self.summary.text] if self.summary else []),
            *(self._given or [message for turn in turns for message in turn.remembered()]),
            *_aside("older messages that may bear on what follows", list(map(quoted, self.recalled))),
        ]

    def latest(self, count: int) -> Sequence[TurnRecord]:
        """At most so many of the last turns, starting on a user message."""
        return list(dropwhile(lambda turn: turn.user_message is None, self.turns[len(self.turns) - count :]))

    def shrink(self) -> bool:
        """Drop the older half of the turns, or else what was recalled, and say whether there was any."""
        if not (self.turns or self.recalled):
            return False
        self.recalled = self.recalled if self.turns else ()
        self.show(self.latest(len(self.turns) // 2))
        return True


def quoted(hit: Hit) -> str:
    return f"- {hit.timestamp:%Y-%m-%d %H:%M} UTC, {hit.role}: {shorten(hit.content, _RECALLED_CHARACTERS)}"


def _aside(what: str, lines: list[str]) -> list[Message]:
    return [Message("user", (Text("\n".join([f"[System notice: {what}:", *lines, "]"])),))] if lines else []


def notice_of(rolled_back: Sequence[TurnRecord]) -> str | None:
    """Tells a model what earlier turns did before they were rolled back, but not what was said in them."""
    runs = [
        run for turn in rolled_back for call in turn.calls for run in call.runs if run.attempt is not None
    ]
    if not runs:
        return None
    skipped = [f"- and {len(runs) - _NOTICE_CALLS} earlier calls"] if len(runs) > _NOTICE_CALLS else []
    lines = [*map(_line, runs[-_NOTICE_CALLS:]), *skipped]
    return "\n".join(
        ["[System notice: an earlier turn was rolled back, but these tool calls in it did run:", *lines, "]"]
    )


def _line(run: ToolRun) -> str:
    ending = (
        f"{run.status}: {run.result.text}" if run.result else "unknown: it may or may not have taken effect"
    )
    call = f"{run.call.name}({shorten(as_text(run.call.arguments), _NOTICE_CHARACTERS)})"
    return f"- {call} -> {shorten(ending, _NOTICE_CHARACTERS)}"
