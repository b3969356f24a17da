"""OpenTelemetry spans by the GenAI conventions: one for a turn, each model request and each tool run.

Until the application has set a tracer provider, nothing is imported and each flow is given back as it is.
"""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pixagent.errors import ApprovalRequired
from pixagent.events import RunResult
from pixagent.messages import Json, Media, Message, Part, Reasoning, Request, Text, ToolCall
from pixagent.runtime.effects import Flow
from pixagent.runtime.scoping import scoped
from pixagent.runtime.turn import Turn
from pixagent.store.records import ModelCall, ToolRun
from pixagent.values import as_text, dumps

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

T = TypeVar("T")

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {"openai-chat": "openai", "bedrock": "aws.bedrock", "gemini": "gcp.gemini"}


def traced_turn(turn: Turn, flow: Flow[RunResult]) -> Flow[RunResult]:
    if not (tracer := _tracer()):
        return flow
    job, name = turn.job, turn.job.definition.name
    known = _about(turn, "invoke_agent") | _about_model(job.definition.model.name)

    def outcome() -> Json:
        asked, answer = Message("user", (Text(job.message), *job.media)), turn.record.answer
        answered = Message("assistant", (Text(answer or ""),))
        return {"pixagent.final_agent": turn.actor.name} | _if_asked(
            lambda: {
                "gen_ai.input.messages": _messages([asked]),
                "gen_ai.output.messages": None if answer is None else _messages([answered], "stop"),
            }
        )

    return _in_span(tracer, f"invoke_agent {name}", known, outcome, flow)


def traced_request(turn: Turn, call: ModelCall, request: Request, flow: Flow[T]) -> Flow[T]:
    if not (tracer := _tracer()):
        return flow
    known = _about(turn, "chat") | _about_model(call.model)
    known |= {
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.output.type": "json" if request.output_schema else None,
        "pixagent.step": call.step,
        "pixagent.purpose": call.purpose,
    }

    def outcome() -> Json:
        return _about_reply(call) | _if_asked(
            lambda: {
                "gen_ai.system_instructions": dumps([_part(Text(request.system_prompt))]),
                "gen_ai.input.messages": _messages(request.messages),
                "gen_ai.output.messages": None if call.error else _messages([call.reply], call.stop_reason),
            }
        )

    return _in_span(tracer, f"chat {known['gen_ai.request.model']}", known, outcome, flow)


def traced_tool(turn: Turn, run: ToolRun, flow: Flow[T]) -> Flow[T]:
    if not (tracer := _tracer()):
        return flow
    known = _about(turn, "execute_tool") | {
        "gen_ai.tool.name": run.call.name,
        "gen_ai.tool.call.id": run.call.id,
        "gen_ai.tool.type": "function",
        "pixagent.step": turn.step,
    }

    def outcome() -> Json:
        return {"error.type": "tool_error" if run.status == "error" else None} | _if_asked(
            lambda: {
                "gen_ai.tool.call.arguments": as_text(run.call.arguments),
                "gen_ai.tool.call.result": run.result and run.result.text,
            }
        )

    return _in_span(tracer, f"execute_tool {run.call.name}", known, outcome, flow)


def _tracer() -> "Tracer | None":
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    is_unset = isinstance(provider, (trace.ProxyTracerProvider, trace.NoOpTracerProvider))
    return None if is_unset else provider.get_tracer("pixagent")


def _in_span(tracer: "Tracer", name: str, known: Json, outcome: Callable[[], Json], flow: Flow[T]) -> Flow[T]:
    """Of an error only the type is recorded, since its message may quote the conversation."""
    from opentelemetry.trace import SpanKind, StatusCode, use_span

    kind = SpanKind.CLIENT if known["gen_ai.operation.name"] == "chat" else SpanKind.INTERNAL
    span, ending = tracer.start_span(name, kind=kind, attributes=_present(known)), dict[str, Any]()
    scope = partial(use_span, span, record_exception=False, set_status_on_exception=False)
    try:
        return (yield from scoped(scope, flow))
    except ApprovalRequired:
        ending["pixagent.paused"] = True
        raise
    except BaseException as error:
        ending["error.type"] = type(error).__name__
        raise
    finally:
        if span.is_recording():
            ending = _present(outcome()) | ending
            span.set_attributes(ending)
            if "error.type" in ending:
                span.set_status(StatusCode.ERROR)
        span.end()


def _about(turn: Turn, operation: str) -> Json:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": turn.actor.name,
        "gen_ai.conversation.id": turn.job.conversation_id,
        "pixagent.turn_id": turn.job.turn_id,
    }


def _about_model(name: str) -> Json:
    provider, _, model = name.partition("/")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model or name}


def _about_reply(call: ModelCall) -> Json:
    usage = call.usage
    return {
        "gen_ai.response.finish_reasons": call.stop_reason and [call.stop_reason],
        "gen_ai.response.time_to_first_chunk": call.first_token_ms and call.first_token_ms / 1000,
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage and usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage and usage.reasoning_tokens,
        "pixagent.cost_usd": usage and usage.cost_usd,
    }


def _if_asked(content: Callable[[], Json]) -> Json:
    is_asked = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    return content() if is_asked else {}


def _messages(messages: Iterable[Message], finish_reason: str | None = None) -> str:
    ending = {"finish_reason": finish_reason} if finish_reason else {}
    return dumps(
        [
            {"role": "tool" if said.results else said.role, "parts": list(map(_part, said.parts)), **ending}
            for said in messages
        ]
    )


def _part(part: Part) -> Json:
    match part:
        case Text() | Reasoning():
            return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}
        case Media():
            return {"type": "attachment", "mime_type": part.mime_type}
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    return {"type": "tool_call_response", "id": part.call_id, "response": part.text}


def _present(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}
