"""Reflection: a draft is reviewed, and may be sent back.

An agent reviews itself by one more request in the same turn, so its memory never holds a draft. Another
agent does it in a turn of its own, like a sub-agent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from pixagent.errors import InvalidOutput
from pixagent.runtime.answers import Answer
from pixagent.runtime.asking import ask
from pixagent.runtime.definition import Definition
from pixagent.runtime.delegation import delegate
from pixagent.runtime.effects import Flow
from pixagent.runtime.output import output_for
from pixagent.runtime.requests import Question
from pixagent.runtime.turn import Turn
from pixagent.values import shorten

_HOW = (
    "Approve it if it is correct, complete and clear. If it is not, say exactly what to change. "
    'Reply with only this JSON: {"approved": true or false, "feedback": "..."}'
)
_CONTEXT_MESSAGES = 10
_CONTEXT_CHARACTERS = 2_000


@dataclass(frozen=True)
class Critique:
    """A verdict on a draft."""

    approved: bool
    feedback: str = ""


def passes_review(turn: Turn, draft: Answer) -> Flow[bool]:
    """Whether a draft is final. One that could not be redone is, and so is a critic's own verdict."""
    actor = turn.actor
    is_last = turn.reviews >= actor.settings.reflection_rounds or turn.step >= turn.settings.max_steps
    if is_last or (turn.output and turn.output.cls is Critique):
        return True
    turn.reviews += 1
    critique = yield from (_ask_critic(turn, actor.critic, draft) if actor.critic else _ask_self(turn))
    if not critique.approved:
        turn.notes.append(
            f"A review of your answer found: {critique.feedback}\nReply with the whole improved answer."
        )
    return critique.approved


def _ask_self(turn: Turn) -> Flow[Critique]:
    """A verdict in plain words approves nothing, and is passed on as it is."""
    output = output_for(Critique)
    turn.notes.append(f"Review your last answer as a strict critic would. Call no tool. {_HOW}")
    verdict = (yield from ask(turn, Question("review", "none", (), output))).reply.text
    try:
        return cast(Critique, output.parse(output.check(verdict)))
    except InvalidOutput:
        return Critique(False, verdict)


def _ask_critic(turn: Turn, critic: Definition, draft: Answer) -> Flow[Critique]:
    sections = [*_context(turn), ("draft", draft.text)]
    task = f"Review this draft answer to the request. {_HOW}"
    task += "".join(f"\n\n<{tag}>\n{text}\n</{tag}>" for tag, text in sections)
    readable = [item for item in turn.job.media if not critic.model.objection_to(item)]
    options = {"output_cls": Critique, "attachments": readable}
    yield from turn.save()
    review = yield from delegate(turn, critic, task, turn.key("review", turn.step), options)
    return cast(Critique, review.output)


def _context(turn: Turn) -> Iterator[tuple[str, str]]:
    """What the draft rests on, without which a critic could not check it."""
    for said in [said for said in turn.window.messages if said.text][-_CONTEXT_MESSAGES:]:
        yield "earlier_message", f"{said.role}: {shorten(said.text, _CONTEXT_CHARACTERS)}"
    yield "request", turn.job.message
    for call in turn.record.calls:
        for run in call.runs:
            if run.result and call.step <= turn.step:
                yield "tool_result", f"{run.result.name}: {shorten(run.result.text, _CONTEXT_CHARACTERS)}"
