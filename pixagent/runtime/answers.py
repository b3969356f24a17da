"""What each step demands of the model, and whether its reply ends the turn."""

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
    """A list of tools, like "required_first", demands a call only until there has been one."""
    choice: Any = turn.job.tool_choice
    if choice in ("auto", "none", "required"):
        return Question("answer", choice, (), turn.output)
    names = () if choice == "required_first" or turn.handoffs else choice
    return Question("answer", "auto" if _has_called_tools(turn) else "required", names, turn.output)


def answer_in(turn: Turn, reply: ModelCall, question: Question) -> Answer | None:
    """The answer that a step gives. If it gives none, the model may get a note on what is missing."""
    tools = turn.toolset.tools if question.tool_choice != "none" else {}
    enders = [name for name, tool in tools.items() if tool.end]
    for run in reply.runs:
        if run.status == "ok" and run.call.name in enders:
            return _typed(turn, Answer(as_text(run.output), "end_tool"), dumps(run.output))
    if reply.runs or reply.stop_reason == "paused":
        return None
    owes_a_call = question.tool_choice == "required" and (enders or not _has_called_tools(turn))
    if tools and (owes_a_call or not turn.actor.settings.terminate_on_text):
        turn.notes.append(
            "Go on by calling a tool." + (f" To finish, call {' or '.join(enders)}." if enders else "")
        )
        return None
    return _typed(turn, Answer(_whole_text(turn, reply), reply.stop_reason or "stop"))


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
            f"The model gave {turn.invalid_outputs} invalid answers. The last: {problem}"
        ) from problem
    turn.notes.append(
        f"That answer cannot be used. {problem}\nReply with JSON that fits: {turn.output.content.text}"
    )
    return None


def _whole_text(turn: Turn, reply: ModelCall) -> str:
    """A provider may pause a long reply, and finish it in the next."""
    earlier = reversed(
        [call for call in turn.record.replies() if call.step < turn.step and call.purpose == "answer"]
    )
    paused = list(takewhile(lambda call: call.stop_reason == "paused", earlier))
    return "".join([call.reply.text for call in (*reversed(paused), reply)])


def _has_called_tools(turn: Turn) -> bool:
    return any(call.runs for call in turn.record.calls if call.step < turn.step)
