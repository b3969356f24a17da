"""OpenTelemetry spans, read back from the SDK's exporter."""

import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pixagent import Agent, ApprovalRequired, MockModel, ProviderError, ToolCall
from tests.support.helpers import LOOKUP, order_status, python
from tests.support.scenes import PRICE, REFUND, refunder, task, transfer

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def spans(monkeypatch):
    """Gives the finished spans. The real setter works only once in a process."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.delenv(CAPTURE, raising=False)
    return exporter.get_finished_spans


def own_span(name):
    return trace.get_tracer("application").start_as_current_span(name)


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans))


def agent_of(script, name="support", **options):
    return Agent(name, model=MockModel(script, price=PRICE), **options)


@pytest.mark.parametrize("parallel_tools", [False, True])
def test_spans_nest_through_models_tools_and_sub_agents(spans, mode, parallel_tools):
    def blocking():
        with own_span("sql"):
            pass

    async def waiting():
        with own_span("http"):
            await asyncio.sleep(0)

    def answer(_):
        with own_span("sdk"):
            return "Found."

    script = [[ToolCall("blocking"), ToolCall("waiting"), task("clerk")], "Done."]
    boss = agent_of(script, "boss", tools=[blocking, waiting], parallel_tools=parallel_tools)
    with own_span("request"):
        mode(boss.can_call(agent_of([answer], "clerk")), "Go.")
    assert [path.removeprefix("request > invoke_agent boss") for path in paths(spans())] == [
        "request",
        "",
        *[" > chat model"] * 2,
        " > execute_tool blocking",
        " > execute_tool blocking > sql",
        " > execute_tool clerk",
        " > execute_tool clerk > invoke_agent clerk",
        " > execute_tool clerk > invoke_agent clerk > chat model",
        " > execute_tool clerk > invoke_agent clerk > chat model > sdk",
        " > execute_tool waiting",
        " > execute_tool waiting > http",
    ]


def test_an_sdks_span_is_a_child_of_the_request_streamed_or_not(spans, mode):
    def answer(_):
        with own_span("sdk"):
            return "Hi."

    mode(agent_of([answer]), "Hello")
    assert paths(spans())[-1] == "invoke_agent support > chat model > sdk"


def test_attributes_follow_the_conventions_and_hold_no_content(spans, mode):
    billing = agent_of([LOOKUP, "It shipped."], "billing", tools=[order_status])
    triage = agent_of([transfer("billing")], handoffs=[billing], system_prompt="Route it.")
    result = mode(triage, "Where is it?", conversation_id="c", user_id="ada@example.com")

    *_, tool, chat, turn = spans()
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.agent.name": "billing",
        "gen_ai.conversation.id": "c",
        "gen_ai.provider.name": "mock",
        "gen_ai.request.model": "model",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.output_tokens": 2,
        "pixagent.turn_id": result.turn_id,
        "pixagent.cost_usd": result.steps[-1].usage.cost_usd,
    }
    assert {name: chat.attributes[name] for name in expected} == expected
    assert (chat.kind, tool.kind) == (trace.SpanKind.CLIENT, trace.SpanKind.INTERNAL)
    assert tool.attributes["gen_ai.tool.call.id"] == result.tools_used[-1].id
    assert (turn.name, turn.attributes["pixagent.final_agent"]) == ("invoke_agent support", "billing")
    exported = "".join(span.to_json() for span in spans())
    assert not any(text in exported for text in ("Where is", "shipped", "A-1", "Route it", "ada@"))


def test_content_is_recorded_when_asked_for(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    agent_of([LOOKUP, "It shipped."], tools=[order_status]).run("Where?")
    _, tool, chat, turn = (span.attributes for span in spans())
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"order_id": "A-1"}
    assert [said["role"] for said in json.loads(chat["gen_ai.input.messages"])] == [
        "user",
        "assistant",
        "tool",
    ]
    assert json.loads(turn["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "It shipped."}], "finish_reason": "stop"}
    ]


def test_errors_are_marked_by_type_alone(spans, mode):
    def broken():
        raise ValueError("private")

    busy = ProviderError("private", "unavailable", retry_after=0)
    with pytest.raises(ProviderError):
        mode(agent_of([busy, ToolCall("broken"), ProviderError("private")], tools=[broken]), "Go.")
    errors = [span.attributes.get("error.type") for span in spans()]
    assert errors == ["ProviderError", None, "tool_error", "ProviderError", "ProviderError"]
    assert [span.status.is_ok for span in spans()] == [error is None for error in errors]
    assert "private" not in "".join(span.to_json() for span in spans())


def test_a_pause_is_no_error_and_resuming_traces_only_new_work(spans, mode):
    agent = agent_of([REFUND, "Paid."], tools=[refunder([], approval=True)])
    with pytest.raises(ApprovalRequired):
        mode(agent, "Refund me.", turn_id="t")
    assert spans()[-1].attributes["pixagent.paused"]
    agent.approve("t")
    assert [span.name.split()[0] for span in spans()[2:]] == ["execute_tool", "chat", "invoke_agent"]
    assert all(span.status.is_ok for span in spans())


def test_a_streams_reader_is_outside_its_spans_and_leaving_ends_them(spans, caplog):
    async def read():
        async with agent.a_stream_invoke("Count.") as events:
            await anext(events)
            return trace.get_current_span()

    agent = agent_of(["One two."] * 2)
    with agent.stream_invoke("Count.") as events:
        next(events)
        assert trace.get_current_span() is trace.INVALID_SPAN
    assert asyncio.run(read()) is trace.INVALID_SPAN
    assert [span.attributes["error.type"] for span in spans()] == ["Abandoned"] * 4
    assert (agent.agent.collect()["status"], caplog.text) == (["cancelled"] * 2, "")


@pytest.mark.slow
def test_nothing_is_imported_without_a_tracer():
    code = """
        import sys
        from pixagent import Agent, MockModel, ToolCall
        def ping(): ...
        Agent("support", model=MockModel([ToolCall("ping"), "Hi."]), tools=[ping]).run("Hello")
        print([name for name in sys.modules if name.partition(".")[0] in ("opentelemetry", "mcp", "anyio")])
    """
    assert python(code) == "[]"
