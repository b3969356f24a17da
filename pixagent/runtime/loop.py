"""The loop: ask the model, run its tools, and repeat until there is an answer.

A feature is a tool or a step of its own, never a branch here.
"""

from pixagent.errors import MaxStepsExceeded
from pixagent.runtime.answers import Answer, answer_in, question_for
from pixagent.runtime.asking import ask
from pixagent.runtime.calling import run_tools
from pixagent.runtime.delegation import follow_handoff
from pixagent.runtime.effects import Flow
from pixagent.runtime.planning import plan
from pixagent.runtime.reflection import passes_review
from pixagent.runtime.results import step_result
from pixagent.runtime.turn import Turn
from pixagent.store.records import ModelCall


def converse(turn: Turn) -> Flow[Answer]:
    while turn.step < turn.settings.max_steps:
        yield from _open_step(turn)
        yield from plan(turn)
        question = question_for(turn)
        reply = yield from ask(turn, question)
        yield from run_tools(turn, reply, question)
        yield from _close_step(turn, reply)
        answer = answer_in(turn, reply, question)
        if answer and (yield from passes_review(turn, answer)):
            return answer
        yield from follow_handoff(turn, reply)
    raise MaxStepsExceeded(
        f"There was no final answer after {turn.step} steps. Raise max_steps, or see in the tools table what "
        "the model kept doing. With tool_choice='required' or terminate_on_text=False, it needs a "
        "@tool(end=True) to finish with."
    )


def _open_step(turn: Turn) -> Flow[None]:
    turn.step += 1
    if not turn.had_reached(turn.step):
        yield from turn.hook("before_step")


def _close_step(turn: Turn, reply: ModelCall) -> Flow[None]:
    if (turn.job.reader or turn.hooks) and not turn.had_reached(turn.step + 1):
        result = step_result(reply, turn.actor.name)
        yield from turn.hook("after_step", result)
        yield from turn.announce(result)
