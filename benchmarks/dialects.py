"""The server's replies in each provider's format. Only Chat Completions streams and calls tools."""

import itertools
import json
from typing import Any

from benchmarks.texts import passage, reply_to

Json = dict[str, Any]

_ids = itertools.count()
_USAGE = {"prompt_tokens": 500, "completion_tokens": 50, "total_tokens": 550}


def reply(path: str, body: Json, tool_rounds: int) -> Json:
    if path.endswith("/chat/completions"):
        return _chat(body, tool_rounds)
    shape = next(shape for ending, shape in _SHAPES.items() if path.endswith(ending))
    return shape(passage(str(next(_ids))))


def chat_stream(body: Json, chunks: int) -> list[str]:
    envelope = _envelope("chat.completion.chunk", body)

    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return json.dumps(envelope | {"choices": [choice]})

    before, after = chunk({"content": "WORDS"}).split("WORDS")
    return [
        chunk({"role": "assistant", "content": ""}),
        *(before + piece + after for piece in reply_to(_latest_prompt(body)[0], chunks)),
        chunk({}, "stop"),
        json.dumps(envelope | {"choices": [], "usage": _USAGE}),
        "[DONE]",
    ]


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _chat(body: Json, tool_rounds: int) -> Json:
    prompt, results = _latest_prompt(body)
    if body.get("tools") and results < tool_rounds:
        name = body["tools"][results % len(body["tools"])]["function"]["name"]
        function = {"name": name, "arguments": '{"order_id": "A-1"}'}
        call = {"id": f"call_{next(_ids):024}", "type": "function", "function": function}
        message, finish_reason = {"content": None, "tool_calls": [call]}, "tool_calls"
    else:
        message, finish_reason = {"content": reply_to(prompt)[0]}, "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return _envelope("chat.completion", body) | {"choices": [choice], "usage": _USAGE}


def _latest_prompt(body: Json) -> tuple[str, int]:
    """The last thing the user said, and how many tool results have come since."""
    messages = body["messages"]
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    return text_of(messages[last]), sum(message["role"] == "tool" for message in messages[last:])


def _envelope(kind: str, body: Json) -> Json:
    return {"id": f"chatcmpl-{next(_ids):029}", "object": kind, "created": 1, "model": body["model"]}


def _responses(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{next(_ids):048}", "role": "assistant", "status": "completed"}
    return {
        "id": f"resp_{next(_ids):048}",
        "object": "response",
        "status": "completed",
        "output": [message | {"content": content}],
        "usage": {"input_tokens": 500, "output_tokens": 50, "total_tokens": 550},
    }


def _anthropic(text: str) -> Json:
    return {
        "id": f"msg_{next(_ids):024}",
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 500, "output_tokens": 50},
    }


def _bedrock(text: str) -> Json:
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 500, "outputTokens": 50, "totalTokens": 550},
        "metrics": {"latencyMs": 0},
    }


def _gemini(text: str) -> Json:
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 500, "candidatesTokenCount": 50, "totalTokenCount": 550},
    }


_SHAPES = {
    "/responses": _responses,
    "/messages": _anthropic,
    "/converse": _bedrock,
    ":generateContent": _gemini,
}
