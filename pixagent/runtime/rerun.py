"""Makes a stored turn into a job again, with its original context and stand-ins for its tools."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pixagent.errors import InvalidInput
from pixagent.events import StepResult
from pixagent.messages import Request
from pixagent.redaction import without_redacted
from pixagent.runtime.definition import Definition
from pixagent.runtime.delegation import Handoff
from pixagent.runtime.hooks import AgentHooks, StepContext
from pixagent.runtime.job import Job, job_for
from pixagent.runtime.playback import Playback
from pixagent.runtime.requests import rebuild
from pixagent.runtime.window import Window
from pixagent.store import history, turns
from pixagent.store.records import TurnRecord
from pixagent.store.transaction import Transaction
from pixagent.values import as_text


class Original:
    """A stored turn, and the first request that it made."""

    def __init__(self, definition: Definition, turn_id: str, tx: Transaction) -> None:
        self._definition = definition
        self.row = turns.find(tx, definition.registration.agent, turn_id)
        self.record = history.record_of(tx, self.row)
        self._facts = self.row.options or {}
        self._request = self._first_request(tx)
        offered = [name for name, tool in definition.toolset.tools.items() if isinstance(tool, Handoff)]
        self.handoffs = {*offered, *(f"transfer_to_{call.actor}" for call in self.record.calls if call.actor)}

    def job(self, understudy: Definition, changes: Mapping[str, Any]) -> Job:
        *context, last = self._request.messages
        recorded_kwargs = without_redacted(self.row.model_kwargs or {})
        options = {
            "attachments": last.media,
            "system_prompt": changes.get("system_prompt", self._request.system_prompt),
            "model_kwargs": changes.get("model_kwargs", recorded_kwargs),
            "max_tokens": changes.get("max_tokens", self.row.max_tokens),
        }
        if "run" in self._facts:
            options["tool_choice"] = self._facts.get("tool_choice")
            options["extra_tools"] = self._stand_ins()
            options["output_cls"] = self._output_cls(changes)
        definition = replace(understudy, hooks=_StopAtHandoff(self.handoffs))
        job = job_for(definition, "run" if "run" in self._facts else "chat", last.text, options)
        job.memory = tuple(context)
        return job

    def _first_request(self, tx: Transaction) -> Request:
        """Without its note, which the loop will write again if the new model needs it."""
        row, record, definition = self.row, self.record, self._definition
        if calls := record.replies() or record.calls:
            return rebuild(tx, record, replace(calls[0], note=None))
        if row.stop_reason != "appended" or row.user_message is None:
            raise InvalidInput(f"The turn {row.key!r} asked a model nothing. Leave it out of the replay.")
        n_latest = definition.settings.n_latest_messages
        window = Window(history.window(tx, row.prev, 1 if n_latest is None else row.seq - n_latest))
        question = TurnRecord(row.id, row.user_message, record.media).remembered()
        return Request(definition.prompt.text, (*window.messages, *question))

    def _stand_ins(self) -> list[Playback]:
        runs = [run for call in self.record.calls if call.actor is None for run in call.runs]
        ends = {name for name, tool in self._definition.toolset.tools.items() if tool.end} | self.handoffs
        if self.row.stop_reason == "end_tool":
            last = self.record.replies()[-1].runs
            ends |= {run.call.name for run in last if as_text(run.output) == self.record.answer}
        return [Playback(spec, runs, spec.name in ends) for spec in self._request.tools]

    def _output_cls(self, changes: Mapping[str, Any]) -> Any:
        own, name = self._definition.output_cls, self._facts.get("output_cls")
        answers = [call for call in self.record.calls if call.purpose == "answer" and not call.actor]
        if not (name or own or any("output" in call.options for call in answers)):
            return None
        if cls := changes.get("output_cls") or (name in (None, getattr(own, "__name__", None)) and own):
            return cls
        raise InvalidInput(
            f"The turn {self.row.key!r} has a typed answer. Pass its type as output_cls={name or '...'}."
        )


class _HandedOver(Exception):
    """The agent's part of a replayed turn is over."""


class _StopAtHandoff(AgentHooks):
    def __init__(self, handoffs: set[str]) -> None:
        self._handoffs = handoffs

    def after_step(self, context: StepContext, result: StepResult) -> None:
        if any(told.name in self._handoffs and not told.is_error for told in result.tool_results):
            raise _HandedOver
