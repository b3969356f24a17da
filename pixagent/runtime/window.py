"""What a model is shown of the past."""

from collections.abc import Sequence

from pixagent.messages import Message
from pixagent.store.records import ToolRun, TurnRecord
from pixagent.values import as_text, shorten

_NOTICE_CALLS = 50
_NOTICE_CHARACTERS = 500


class Window:
    """Whole turns, oldest first, so that no call is parted from its result; or the caller's own messages."""

    def __init__(self, turns: Sequence[TurnRecord], given: Sequence[Message] | None = None) -> None:
        self._given = given
        self._show(turns)

    def shrink(self) -> bool:
        """Drop the older half of the turns, and say whether there was any to drop."""
        if not self._turns:
            return False
        kept = list(self._turns[(len(self._turns) + 1) // 2 :])
        while kept and kept[0].user_message is None:
            del kept[0]
        self._show(kept)
        return True

    def _show(self, turns: Sequence[TurnRecord]) -> None:
        self._turns = turns
        self.tip = turns[-1].id if turns else None
        self.since = turns[0].seq if turns else None
        self.messages = self._given or [message for turn in turns for message in turn.remembered()]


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
