"""Other agents as tools. A sub-agent answers in a turn of its own; a handoff gives away this one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pixagent.errors import (
    ApprovalRequired,
    BudgetExceeded,
    InvalidInput,
    MaxHandoffsExceeded,
    NotFound,
    PixagentError,
    ToolError,
)
from pixagent.events import HandoffEvent, RunResult
from pixagent.runtime.definition import Definition
from pixagent.runtime.effects import Flow, Store
from pixagent.runtime.job import job_for
from pixagent.runtime.toolset import Toolset
from pixagent.runtime.turn import Turn
from pixagent.runtime.window import notice_of
from pixagent.store import turns
from pixagent.store.records import ModelCall, ToolRun
from pixagent.tools.tool import Tool

MAX_DEPTH = 16


class SubAgent(Tool[..., Any]):
    """It is idempotent because its turn has a fixed id: running it again resumes that turn."""

    in_schema = False

    def __init__(self, target: Definition, name: str | None, description: str, end: bool) -> None:
        super().__init__(_task, name or target.name, description, end=end, idempotent=True)
        self.target = target

    def consult(self, turn: Turn, run: ToolRun, task: str) -> Flow[Any]:
        if len(turn.lineage) > MAX_DEPTH:
            raise ToolError(f"Agents are already nested {MAX_DEPTH} deep. Do this task yourself.")
        if not task.strip():
            raise ToolError("input_task is blank. Describe the task.")
        turn_id = turn.key(run.model_call, run.part)
        try:
            result = yield from delegate(turn, self.target, task, turn_id, {})
        except (ApprovalRequired, BudgetExceeded):
            raise
        except PixagentError as error:
            done = yield from self._done_in(turn_id)
            if not done or turn.actor.settings.on_tool_error == "raise":
                raise
            raise ToolError(f"The agent failed with {type(error).__name__}.\n{done}") from error
        return result.text if result.output is None else result.output

    def _done_in(self, turn_id: str) -> Flow[str | None]:
        """The tools that a failed turn ran. Asked again, the agent starts a thread that knows of none."""
        agent = self.target.registration.agent
        try:
            stored = yield from Store(self.target.database, lambda tx: turns.load(tx, agent, turn_id))
        except NotFound:
            return None
        return notice_of([stored.record])


class Handoff(Tool[..., Any]):
    in_schema = False

    def __init__(self, target: Definition, description: str) -> None:
        about = f"Hand the conversation over to {target.name}, who then answers the user."
        about += "" if description == target.name else f" {description}"
        transfer = partial(_transfer, target.name)
        super().__init__(transfer, f"transfer_to_{target.name}", about, idempotent=True)
        self.target = target

    def repeats(self, other: Tool[..., Any]) -> bool:
        return isinstance(other, Handoff) and other.target is self.target


def _task(input_task: str) -> None:
    """Only its signature is used.

    Args:
        input_task: The task, with all that is needed to do it. The agent sees nothing else.
    """
    raise InvalidInput("An agent's tool runs only inside a turn. Call agent.run(task) instead.")


def _transfer(name: str, /, **_: Any) -> str:
    """The agent that takes over reads this, and in later turns so does the one that gave way."""
    return f"Transferred. For the rest of this request you are {name}: go on with it."


def delegate(
    turn: Turn, target: Definition, task: str, turn_id: str, options: Mapping[str, Any]
) -> Flow[RunResult]:
    from pixagent.runtime.lifecycle import take_turn  # a turn within a turn

    _check_same_database(turn.job.definition, target)
    job = job_for(target, "run", task, {"turn_id": turn_id, "user_id": turn.job.user_id, **options})
    job.parent = turn
    return (yield from take_turn(job))


def follow_handoff(turn: Turn, reply: ModelCall) -> Flow[None]:
    for run in reply.runs:
        tool = turn.toolset.tools.get(run.call.name)
        if isinstance(tool, Handoff) and run.status == "ok":
            turn.handoffs += 1
            if turn.handoffs > turn.settings.max_handoffs:
                raise MaxHandoffsExceeded(
                    f"{turn.actor.name} tried handoff {turn.handoffs}, to {tool.target.name}, but "
                    f"max_handoffs is {turn.settings.max_handoffs}. Raise it, or make clearer in the "
                    "prompts who answers what."
                )
            if not turn.had_reached(turn.step + 1):
                yield from turn.announce(HandoffEvent(turn.actor.name, tool.target.name))
            turn.hand_to(tool.target)
            return


def team_of(definition: Definition) -> dict[str, Definition]:
    """An agent and all that it can hand a turn to, by name."""
    team, waiting = {}, [definition]
    while waiting:
        if (member := waiting.pop()).name not in team:
            team[member.name] = member
            waiting += [tool.target for tool in member.toolset.tools.values() if isinstance(tool, Handoff)]
    return team


def check_team(definition: Definition, toolset: Toolset) -> None:
    """Refuse at once what would otherwise reach the model as a failed tool."""
    if definition.critic:
        _check_same_database(definition, definition.critic)
    for tool in toolset.tools.values():
        if isinstance(tool, SubAgent):
            _check_same_database(definition, tool.target)
        elif isinstance(tool, Handoff) and tool.target.name == definition.name:
            raise InvalidInput(f"{definition.name!r} cannot hand a turn to itself. Leave it out of handoffs.")


def _check_same_database(caller: Definition, target: Definition) -> None:
    """Costs, approvals and erasure all follow a turn to its sub-agents by a join."""
    if repr(caller.database) != repr(target.database):
        raise InvalidInput(
            f"{caller.name!r} cannot call {target.name!r}, which is in another database. Give both one db=."
        )
