"""Planning: a request of its own, whose reply stays in the turn's transcript."""

from contextlib import suppress
from itertools import takewhile

from pixagent.errors import InvalidOutput
from pixagent.events import Plan
from pixagent.runtime.asking import ask
from pixagent.runtime.effects import Flow
from pixagent.runtime.output import output_for
from pixagent.runtime.requests import Question
from pixagent.runtime.turn import Turn

_MAKE_PLAN = (
    "Before you go on, plan what is left to do. Call no tool. Reply with only this JSON: "
    '{"task": "the goal in one sentence", "steps": ["the next step", "..."]}'
)
_FOLLOW_PLAN = "Now carry out the plan."


def plan(turn: Turn) -> Flow[None]:
    """Make a plan before an agent's first step, and every `planning_interval` steps after it."""
    interval = turn.actor.settings.planning_interval
    if not interval or turn.job.mode == "chat":
        return
    if turn.had_reached(turn.step) or _steps_taken(turn) % interval:
        return
    output = output_for(Plan)
    turn.notes.append(_MAKE_PLAN)
    call = yield from ask(turn, Question("plan", "none", (), output))
    turn.notes.append(_FOLLOW_PLAN)
    # A plan in plain words guides the model just as well.
    made = Plan(turn.job.message, [line.strip() for line in call.reply.text.splitlines() if line.strip()])
    with suppress(InvalidOutput):
        made = output.parse(output.check(call.reply.text))
    yield from turn.announce(made)


def _steps_taken(turn: Turn) -> int:
    """By the agent that acts, since it took over."""
    actor = None if turn.actor is turn.job.definition else turn.actor.name
    steps = [call for call in turn.record.replies() if call.purpose == "answer"]
    return len(list(takewhile(lambda call: call.actor == actor, reversed(steps))))
