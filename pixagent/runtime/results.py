"""A turn's record as a `RunResult`, the same whether it has just run or is read back."""

from itertools import groupby

from pixagent.events import RunResult, StepResult
from pixagent.messages import Usage
from pixagent.runtime.output import Output
from pixagent.store.records import ModelCall, TurnRecord


def step_result(reply: ModelCall, agent: str) -> StepResult:
    calls = tuple(run.call for run in reply.runs)
    results = tuple(run.result for run in reply.runs if run.result)
    usage = reply.usage or Usage()
    return StepResult(reply.step, reply.actor or agent, reply.reply.text, calls, results, usage)


def run_result(
    agent: str,
    conversation_id: str,
    turn_id: str,
    record: TurnRecord,
    stop_reason: str,
    spent: Usage,
    output: Output | None,
) -> RunResult:
    replies, text = [call for call in record.replies() if call.purpose == "answer"], record.answer or ""
    steps = [step_result(reply, agent) for reply in replies]
    return RunResult(
        text=text,
        output=output.parse(text) if output else None,
        tools_used=[run.call for reply in replies for run in reply.runs if run.attempt is not None],
        usage=spent,
        steps=steps,
        stop_reason=stop_reason,
        visited_agents=[name for name, _ in groupby([agent, *(step.agent for step in steps)])],
        conversation_id=conversation_id,
        turn_id=turn_id,
    )
