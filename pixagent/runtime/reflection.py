"""Reflection: a critic reviews each draft in a turn of its own, and may send it back."""

from dataclasses import dataclass

from pixagent.runtime.answers import Answer
from pixagent.runtime.delegation import delegate
from pixagent.runtime.effects import Flow
from pixagent.runtime.output import output_for
from pixagent.runtime.turn import Turn
from pixagent.values import shorten

_REVIEW = (
    "Review this draft answer to the request. Approve it if it is correct, complete and clear. "
    "If it is not, say exactly what to change.\n\n"
    "<request>\n{request}\n</request>\n\n{evidence}<draft>\n{draft}\n</draft>"
)
_EVIDENCE_CHARACTERS = 2_000


@dataclass(frozen=True)
class Critique:
    """A critic's verdict on a draft."""

    approved: bool
    feedback: str


def passes_review(turn: Turn, draft: Answer) -> Flow[bool]:
    """Whether a draft is final. The draft after the last round is, without another review."""
    actor = turn.actor
    if turn.reviews >= actor.settings.reflection_rounds or turn.job.output is output_for(Critique):
        return True
    turn.reviews += 1
    task = _REVIEW.format(evidence=_evidence(turn), request=turn.job.message, draft=draft.text)
    yield from turn.save()
    critic = actor.critic or actor
    options = {"output_cls": Critique, **({} if actor.critic else {"tool_choice": "none"})}
    critique: Critique = (
        yield from delegate(turn, critic, task, turn.key("review", turn.step), options)
    ).output
    if not critique.approved:
        turn.notes.append(
            f"A review of your answer found: {critique.feedback}\nReply with the whole improved answer."
        )
    return critique.approved


def _evidence(turn: Turn) -> str:
    """What the tools gave, without which the critic could not check the draft's facts."""
    results = [
        run.result for call in turn.record.calls if call.step <= turn.step for run in call.runs if run.result
    ]
    return "".join(
        f"<tool_result>\n{result.name}: {shorten(result.text, _EVIDENCE_CHARACTERS)}\n</tool_result>\n\n"
        for result in results
    )
