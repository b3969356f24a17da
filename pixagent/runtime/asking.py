"""Asks the model for one reply: retries, fallbacks and accounting, for every provider at once.

Each request is a `ModelCall` in the turn's record, whether it fails or not.
"""

import re
import time
from dataclasses import replace

from pixagent.errors import FailureKind, PixagentError, ProviderError
from pixagent.messages import Message, Part, Reasoning, Reply, Request, Text, ToolCall
from pixagent.models import Model
from pixagent.models.base import checked_reply
from pixagent.models.repair import without
from pixagent.models.retrying import retrying
from pixagent.redaction import scrub_error
from pixagent.runtime.effects import Complete, Flow, Relay, Sleep
from pixagent.runtime.requests import Question, feature_at_fault, prepare
from pixagent.runtime.tracing import traced_request
from pixagent.runtime.turn import Turn
from pixagent.store.records import ModelCall
from pixagent.values import clean, jsonable

_FAILURES: dict[str, tuple[FailureKind, str]] = {
    "length": ("truncated", "reached its token cap before the reply was usable. Raise max_tokens"),
    "refusal": ("refused", "refused to answer"),
    "filtered": ("refused", "had its reply blocked by a content filter"),
    "malformed": ("malformed", "sent a malformed reply"),
    "other": ("rejected", "stopped abnormally"),
}
# What a provider may refuse of a history that another account or another model left, and how it says so.
_HISTORY = {
    "old_reasoning": r"signature|encrypted.content|different conversation",
    "old_media": r"image|document|audio|video|\bpdf|media|multi.?modal|vision|\bfile|\burl",
}


def ask(turn: Turn, question: Question) -> Flow[ModelCall]:
    """This step's reply: the recorded one if there is one, else that of the first model that is up.

    A model that was down earlier in the turn is asked last, so that each step need not wait for it again.
    """
    call = turn.recorded.get((turn.step, question.purpose))
    if call is None:
        turn.check_budget()
        call = yield from _with_fallbacks(turn, question, sorted(_models(turn), key=turn.down.count))
        turn.notice = None
    turn.notes.clear()
    return call


def _models(turn: Turn) -> list[Model]:
    """The actor's model, and those of its fallbacks that can read the turn's attachments."""
    actor, media = turn.actor, turn.record.media
    return [actor.model, *(m for m in actor.fallback_models if not any(map(m.objection_to, media)))]


def _with_fallbacks(turn: Turn, question: Question, models: list[Model]) -> Flow[ModelCall]:
    model, *others = models
    try:
        return (yield from _with_retries(turn, question, model))
    except ProviderError as error:
        if not others or error.kind not in ("unavailable", "malformed", "quota") or _reached_caller(turn):
            raise
    turn.down.append(model)
    return (yield from _with_fallbacks(turn, question, others))


def _with_retries(turn: Turn, question: Question, model: Model) -> Flow[ModelCall]:
    try:  # outside tenacity, whose set-up would cost every request a twentieth more
        return (yield from _adapting(turn, question, model))
    except ProviderError as error:
        first_error = error
    pauses: list[float] = []
    for attempt in retrying(turn.actor.settings.max_retries, pauses.append, lambda: _reached_caller(turn)):
        if pauses:
            yield from turn.save()
            yield from Sleep(pauses.pop())
        with attempt:
            if attempt.retry_state.attempt_number == 1:
                raise first_error
            return (yield from _adapting(turn, question, model))
    raise AssertionError("The last attempt raises.")


def _adapting(turn: Turn, question: Question, model: Model) -> Flow[ModelCall]:
    """Ask again with less history, or without a feature, if that is what the provider objects to."""
    if question.output and not model.takes_schema(question.output.schema):
        turn.refused.add("output_schema")
    while True:
        yield from turn.save()
        call, request = prepare(turn, question, model)
        if left_out := sorted(turn.refused & _HISTORY.keys()):
            call.options["without"], request = left_out, without(request, left_out, turn.record.media)
        try:
            sending = _send(turn, model, call, request, is_typed=question.output is not None)
            yield from traced_request(turn, call, request, sending)
        except ProviderError as error:
            if _reached_caller(turn) or not _adapt(turn, error, request):
                raise
        else:
            return call


def _adapt(turn: Turn, error: ProviderError, request: Request) -> bool:
    """Change what the next request will hold, and say whether that may help."""
    if error.kind == "overflow":
        return turn.window.shrink()
    if error.kind != "rejected":
        return False
    at_fault = feature_at_fault(error, request) or _history_at_fault(turn, error, request)
    if at_fault:
        turn.refused.add(at_fault)
    return at_fault is not None


def _history_at_fault(turn: Turn, error: ProviderError, request: Request) -> str | None:
    for name, complaint in _HISTORY.items():
        is_named = re.search(complaint, str(error), re.IGNORECASE)
        if is_named and without(request, [name], turn.record.media) != request:
            return name
    return None


def _send(turn: Turn, model: Model, call: ModelCall, request: Request, is_typed: bool) -> Flow[None]:
    relay = Relay(model, request) if turn.job.reader and call.purpose == "answer" else None
    turn.record.calls.append(call)
    turn.unsaved[call] = None
    start, call.error = time.perf_counter(), "The request was interrupted."
    try:
        if relay:
            yield relay
            if relay.reply is None:
                raise ProviderError(f"{model.name} closed its stream before the reply's end.", "unavailable")
        reply = checked_reply(model, relay.reply if relay else (yield from Complete(model, request)))
        _account(turn, model, call, reply)
        _check(model, reply, is_typed)
        call.receive(_message_of(turn, model, reply, with_calls=call.purpose == "answer"))
        call.error = None
    except Exception as error:
        failure = error if isinstance(error, PixagentError) else ProviderError(f"{model.name}: {error!r}")
        if failure is not error:
            failure.__cause__ = error
        scrub_error(failure, turn.secrets())
        call.error = str(failure)
        raise failure  # noqa: B904
    finally:
        call.latency_ms = (time.perf_counter() - start) * 1000
        if relay and relay.first_delta_at:
            call.first_token_ms = (relay.first_delta_at - start) * 1000


def _account(turn: Turn, model: Model, call: ModelCall, reply: Reply) -> None:
    """A reply that cannot be used is billed all the same."""
    has_calls = any(isinstance(part, ToolCall) for part in reply.parts)
    call.stop_reason = "tool_calls" if has_calls and reply.stop_reason == "stop" else reply.stop_reason
    if usage := reply.usage:
        call.usage = usage if usage.cost_usd is not None else replace(usage, cost_usd=model.cost(usage))
    turn.spend(call.usage)


def _check(model: Model, reply: Reply, is_typed: bool) -> None:
    if reply.stop_reason not in _FAILURES:
        return
    said = Message("assistant", reply.parts)
    if reply.stop_reason == "length" and said.text.strip() and not said.calls and not is_typed:
        return
    kind, what = _FAILURES[reply.stop_reason]
    raise ProviderError(f"{model.name} {what} ({reply.detail or reply.stop_reason}).", kind)


def _message_of(turn: Turn, model: Model, reply: Reply, with_calls: bool) -> Message:
    """A reply as it will be stored: clean, and with call ids that are unique in the turn."""
    parts: list[Part] = []
    for part in reply.parts:
        match part:
            case Text(text, opaque) | Reasoning(text, opaque) if text or opaque:
                parts.append(type(part)(clean(text), opaque and jsonable(opaque)))
            case ToolCall(name, arguments, call_id, opaque) if with_calls:
                earlier = [run.call for call in turn.record.calls for run in call.runs] + parts
                if not call_id or any(clean(call_id) == getattr(other, "id", None) for other in earlier):
                    call_id = f"call_{turn.key(len(turn.record.calls), len(parts))}"
                parts.append(ToolCall(clean(name), jsonable(arguments), clean(call_id), jsonable(opaque)))
    has_opaque = any(getattr(part, "opaque", None) for part in parts)
    return Message("assistant", tuple(parts), model.origin if has_opaque else None)


def _reached_caller(turn: Turn) -> bool:
    """Whether some of the failed reply has been streamed, which cannot be taken back."""
    return turn.record.calls[-1].first_token_ms is not None
