"""Stand-ins for Chat Completions and Responses."""

import json
import re
from itertools import pairwise, zip_longest

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from pixagent.models import OpenAIChatModel, OpenAIModel
from tests.support.loopback import KEY, Fail, StandIn, pieces, require, schemas_in, sse

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def arguments_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def check_strict(schema):
    for node in schemas_in(schema):
        require("default" not in node and "oneOf" not in node, "Invalid schema: unsupported keyword")
        require("$ref" not in node or len(node) == 1, "Invalid schema: $ref cannot have keywords")
        if node.get("type") == "object":
            require(node.get("additionalProperties") is False, "Invalid schema: objects must be closed")
            require(set(node.get("required", ())) == set(node["properties"]), "Invalid schema: not required")


class OpenAIStandIn(StandIn):
    overflow = Fail(400, "Your input exceeds the context window of this model.", "context_length_exceeded")
    spent_quota = Fail(429, "You exceeded your current quota.", "insufficient_quota")
    account = "first"

    def environment(self):
        return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{self.url}/v1"}

    def model(self, model_id="gpt-6-luna", **options):
        return self.adapter(model_id, **{"api_key": KEY, "base_url": f"{self.url}/v1", **options})

    def error(self, fail):
        return {"error": {"message": fail.message, "type": fail.code or "server_error", "code": fail.code}}

    def check(self, path, headers, body):
        if headers.get("authorization") != f"Bearer {KEY}" and headers.get("api-key") != KEY:
            raise Fail(401, f"Incorrect API key provided: {headers.get('authorization')}", "invalid_api_key")
        on_azure = rf"/openai(/deployments/[^/]+)?{self.adapter.path}\?api-version=.+"
        require(path == f"/v1{self.adapter.path}" or re.fullmatch(on_azure, path), f"Unknown path {path}")
        unknown = body.keys() - self.parameters.__annotations__.keys()
        require(not unknown, f"Unrecognized request argument supplied: {unknown}")
        require(body.get("tools") != [], "Invalid 'tools': empty array")
        require("tools" in body or "tool_choice" not in body, "'tool_choice' is only allowed with 'tools'")

    def check_function(self, function):
        require(NAME.fullmatch(function["name"]), "Invalid function name")
        require(function["parameters"].get("type") == "object", "Function parameters must be an object")

    def check_format(self, format):
        require(format["schema"].get("type") == "object", "Invalid schema: the root must be an object")
        if format.get("strict"):
            check_strict(format["schema"])

    def usage(self, say, sent, received):
        return {
            f"{sent}_tokens": say.input_tokens,
            f"{sent}_tokens_details": {
                "cached_tokens": say.cached_tokens,
                "cache_write_tokens": say.cache_write_tokens,
            },
            f"{received}_tokens_details": {"reasoning_tokens": say.reasoning_tokens},
            f"{received}_tokens": say.output_tokens,
            "total_tokens": say.input_tokens + say.output_tokens,
        }


class ChatServer(OpenAIStandIn):
    adapter = OpenAIChatModel
    parameters = CompletionCreateParamsStreaming

    def check(self, path, headers, body):
        super().check(path, headers, body)
        require(body["messages"], "Invalid 'messages': empty array")
        require(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'")
        for tool in body.get("tools", ()):
            self.check_function(tool["function"])
        if format := body.get("response_format", {}).get("json_schema"):
            self.check_format(format)
        if "mistral" in body["model"]:
            self.check_mistral(body["messages"])
        unanswered = []
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in unanswered, "A tool message must answer a tool call")
                require(isinstance(message["content"], str), "A tool message can hold only text")
                unanswered.remove(message["tool_call_id"])
                continue
            require(not unanswered, "'tool_calls' must be followed by tool messages")
            require(message.get("content") or message.get("tool_calls"), "A message needs content")
            for call in message.get("tool_calls", ()):
                require(0 < len(call["id"]) <= 40, "Invalid tool call id: too long")
                require(NAME.fullmatch(call["function"]["name"]), "Invalid function name")
                require(isinstance(call["function"]["arguments"], str), "Arguments must be a string")
                unanswered.append(call["id"])
        require(not unanswered, "'tool_calls' must be followed by tool messages")

    def check_mistral(self, messages):
        roles = [message["role"] for message in messages]
        require(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")
        ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        require(all(re.fullmatch(r"[a-zA-Z0-9]{9}", key) for key in ids), "Tool call id must have length 9")

    def texts(self, body):
        said = [(message["role"], text_of(message["content"])) for message in body["messages"]]
        return [(role, text) for role, text in said if role in ("user", "assistant") and text]

    def reply(self, say, body):
        message = {"role": "assistant", "content": say.text or None}
        if say.stop == "refusal":
            message |= {"content": None, "refusal": say.text or "No."}
        if say.reasoning:
            message["reasoning_content"] = say.reasoning
        for index, (name, arguments) in enumerate(say.calls):
            call = {"id": f"call_{len(self.bodies)}_{index}", "type": "function"}
            call["function"] = {"name": name, "arguments": arguments_text(arguments)}
            message.setdefault("tool_calls", []).append(call)
        finished = "tool_calls" if say.calls else "stop"
        reason = {"stop": finished, "refusal": "stop", "filtered": "content_filter"}.get(say.stop, say.stop)
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {
            "object": "chat.completion",
            "choices": [choice],
            "usage": self.usage(say, "prompt", "completion"),
        }

    def stream(self, say, body):
        def chunk(delta, reason=None):
            return sse({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

        def fragments(index, call):
            yield {"index": index, "id": call["id"], "function": {"name": call["function"]["name"]}}
            for piece in pieces(call["function"]["arguments"]):
                yield {"index": index, "function": {"arguments": piece}}

        whole = self.reply(say, body)
        message = whole["choices"][0]["message"]
        yield chunk({"role": "assistant", "content": ""})
        for key in ("reasoning_content", "content", "refusal"):
            yield from (chunk({key: piece}) for piece in pieces(message.get(key) or ""))
        calls = [fragments(*call) for call in enumerate(message.get("tool_calls", ()))]
        for interleaved in zip_longest(*calls):
            yield from (chunk({"tool_calls": [fragment]}) for fragment in interleaved if fragment)
        if say.ending == "error":
            yield sse(self.error(Fail(500, "The server had an error.")))
        if say.ending == "whole":
            yield chunk({}, whole["choices"][0]["finish_reason"])
            if body.get("stream_options", {}).get("include_usage"):
                yield sse({"choices": [], "usage": whole["usage"]})
            yield sse("[DONE]")


class ResponsesServer(OpenAIStandIn):
    adapter = OpenAIModel
    parameters = ResponseCreateParamsStreaming

    def check(self, path, headers, body):
        super().check(path, headers, body)
        require(body["input"], "'input' cannot be empty")
        require(body.get("max_output_tokens", 16) >= 16, "'max_output_tokens' must be at least 16")
        for tool in body.get("tools", ()):
            self.check_function(tool)
            if tool.get("strict", True):
                check_strict(tool["parameters"])
        if format := body.get("text", {}).get("format"):
            self.check_format(format)
        calls, outputs, ids = [], [], [item.get("id") for item in body["input"]]
        for item, next_id in zip(body["input"], [*ids[1:], None], strict=True):
            kind, group = item.get("type"), item.get("id", "").partition("_")[2].partition("_")[0]
            if kind == "reasoning":
                is_ours = item.get("encrypted_content") == f"sealed-{self.url}-{self.account}-{group}"
                require(is_ours, "The encrypted content for the item could not be verified")
                require(next_id, "Item of type 'reasoning' was provided without its required following item")
            elif group:
                require(f"rs_{group}" in ids, "Item was provided without its required 'reasoning' item")
            if kind == "function_call":
                require(0 < len(item["call_id"]) <= 64 and NAME.fullmatch(item["name"]), "Invalid call")
                calls.append(item["call_id"])
            if kind == "function_call_output":
                require(item["call_id"] in calls, "No tool call found for function call output")
                outputs.append(item["call_id"])
        require(sorted(calls) == sorted(set(outputs)), "No tool output found for function call")

    def texts(self, body):
        said = [(item["role"], text_of(item["content"])) for item in body["input"] if "role" in item]
        return [(role, text) for role, text in said if text]

    def reply(self, say, body):
        group, output = len(self.bodies), []
        if say.reasoning:
            summary = [{"type": "summary_text", "text": say.reasoning}]
            sealed = f"sealed-{self.url}-{self.account}-{group}"
            output.append(
                {"type": "reasoning", "id": f"rs_{group}", "summary": summary, "encrypted_content": sealed}
            )
        if say.text or say.stop == "refusal":
            content = {"type": "output_text", "text": say.text, "annotations": []}
            if say.stop == "refusal":
                content = {"type": "refusal", "refusal": say.text or "No."}
            output.append(
                {"type": "message", "id": f"msg_{group}", "role": "assistant", "content": [content]}
            )
        for index, (name, arguments) in enumerate(say.calls):
            ids = {"id": f"fc_{group}_{index}", "call_id": f"call_{group}_{index}"}
            output.append(
                {"type": "function_call", **ids, "name": name, "arguments": arguments_text(arguments)}
            )
        reason = {"length": "max_output_tokens", "filtered": "content_filter", "other": "new"}.get(say.stop)
        return {
            "object": "response",
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "error": None,
            "output": output,
            "usage": self.usage(say, "input", "output"),
        }

    def stream(self, say, body):
        def event(kind, **fields):
            return sse({"type": kind, **fields}, kind)

        whole = self.reply(say, body)
        yield event("response.created", response={"status": "in_progress", "output": []})
        yield from (
            event("response.reasoning_summary_text.delta", delta=piece) for piece in pieces(say.reasoning)
        )
        kind = "refusal" if say.stop == "refusal" else "output_text"
        yield from (event(f"response.{kind}.delta", delta=piece) for piece in pieces(say.text))
        yield from (event("response.output_item.done", item=item) for item in whole["output"])
        if say.ending == "error":
            error = {"code": "server_error", "message": "The server had an error."}
            yield event("response.failed", response={"status": "failed", "error": error, "output": []})
        if say.ending == "whole":
            yield event(f"response.{whole['status']}", response=whole)
