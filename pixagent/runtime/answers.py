"""What each step demands of the model, and whether its reply ends the turn."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pixagent.errors import InvalidOutput
from pixagent.runtime.requests import Question
from pixagent.runtime.turn import Turn
from pixagent.store.records import ModelCall
from pixagent.values import as_text, dumps


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    stop_reason: str


def question_for(turn: Turn) -> Question:
    """A list of tools, like "required_first", demands a call only until there has been one.

    The choice is for the agent that was called, not for one that takes over.
    """
    choice: Any = "auto" if turn.handoffs else turn.job.tool_choice
    if choice in ("auto", "none", "required"):
        return Question("answer", choice, (), turn.output)
    names = () if choice == "required_first" else choice
    return Question("answer", "auto" if _has_called_tools(turn) else "required", names, turn.output)


def answer_in(turn: Turn, reply: ModelCall, question: Question) -> Answer | None:
    """The answer that a step gives. If it gives none, the model may get a note on what is missing."""
    for run in reply.runs:
        if run.status == "ok" and run.call.name in turn.toolset.enders:
            return _typed(turn, Answer(as_text(run.output), "end_tool"), dumps(run.output))
    if reply.runs or reply.stop_reason == "paused":
        return None
    if demand := _demand(turn, question):
        turn.notes.append(demand)
        return None
    return _typed(turn, Answer(_whole_text(turn, reply), reply.stop_reason or "stop"))


def allowed_in(turn: Turn, question: Question) -> Collection[str]:
    """The names of the tools that a reply may call."""
    return () if question.tool_choice == "none" else question.allowed_tools or turn.toolset.tools


def _demand(turn: Turn, question: Question) -> str | None:
    """What to tell a model that may not finish in words."""
    allowed = allowed_in(turn, question)
    enders = [name for name in turn.toolset.enders if name in allowed]
    owes_a_call = question.tool_choice == "required" and (enders or not _has_called_tools(turn))
    if not allowed or (turn.actor.settings.terminate_on_text and not owes_a_call):
        return None
    return "Go on by calling a tool." + (f" To finish, call {' or '.join(enders)}." if enders else "")


def _typed(turn: Turn, answer: Answer, *other_forms: str) -> Answer | None:
    """The answer as JSON of the output type, if there is one. A resumed turn gets its retries anew."""
    if turn.output is None:
        return answer
    for text in (*other_forms, answer.text):
        try:
            return Answer(turn.output.check(text), answer.stop_reason)
        except InvalidOutput as error:
            problem = error
    turn.invalid_outputs += not turn.had_reached(turn.step)
    if turn.invalid_outputs > turn.settings.output_retries:
        raise InvalidOutput(
            f"The last answer cannot be used. {problem}\nRaise output_retries, which is "
            f"{turn.settings.output_retries}, or describe the fields of {turn.output.name} more clearly."
        ) from problem
    turn.notes.append(
        f"That answer cannot be used. {problem}\nReply with JSON that fits: {turn.output.content.text}"
    )
    return None


def _whole_text(turn: Turn, reply: ModelCall) -> str:
    """A provider may pause a long reply, and finish it in the next."""
    earlier = [call for call in turn.record.replies() if call.step < turn.step and call.purpose == "answer"]
    paused = list(takewhile(lambda call: call.stop_reason == "paused", reversed(earlier)))
    return "".join([call.reply.text for call in (*reversed(paused), reply)])


def _has_called_tools(turn: Turn) -> bool:
    """A call counts if it was a valid one: it ran, or a person or a hook denied it."""
    runs = (run for call in turn.record.calls if call.step < turn.step for run in call.runs)
    return any(run.attempt is not None or run.status == "denied" for run in runs)
