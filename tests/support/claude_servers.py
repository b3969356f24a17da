"""Stand-ins for Anthropic's Messages and Bedrock's Converse, which both serve Claude."""

import base64
import hashlib
import json
import re
import struct
import zlib

from anthropic.types.message_create_params import MessageCreateParamsStreaming

from pixagent.models import AnthropicModel, BedrockModel
from tests.support.loopback import KEY, Fail, StandIn, pieces, require, schemas_in, sse

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
UNFORCEABLE = re.compile(r"(sonnet|opus)-5-[56]|fable-5-[12]")


def without_cache_marks(value):
    if isinstance(value, list):
        return [without_cache_marks(item) for item in value if item != {"cachePoint": {"type": "default"}}]
    if isinstance(value, dict):
        return {key: without_cache_marks(item) for key, item in value.items() if key != "cache_control"}
    return value


def check_claude_schema(schema):
    for name, definition in schema.get("$defs", {}).items():
        require(f'"#/$defs/{name}"' not in json.dumps(definition), "output_config.format: recursive schema")
    for node in schemas_in(schema):
        unsupported = node.keys() & {"minimum", "maximum", "exclusiveMinimum", "maxLength", "oneOf"}
        require(not unsupported, f"output_config.format: {unsupported} is not supported")
        is_closed = node.get("type") != "object" or node.get("additionalProperties") is False
        require(is_closed, "output_config.format: additionalProperties must be false")


class ClaudeStandIn(StandIn):
    """Signs thinking together with the system prompt, the tools and the earlier messages, as Claude does."""

    account = "first"

    def signature(self, body, position, text):
        tools = body.get("tools") or body.get("toolConfig", {}).get("tools")
        prefix = without_cache_marks([body.get("system"), tools, body["messages"][:position]])
        signed = json.dumps([self.url, self.account, prefix, text])
        return base64.b64encode(hashlib.sha256(signed.encode()).digest()).decode()

    def check_thinking(self, body, position, text, signature):
        require(
            signature == self.signature(body, position, text),
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        )

    def check_turns(self, turns):
        """`turns` are (role, the ids it calls, the ids it answers, whether its results come first)."""
        require(turns and turns[0][0] == "user", "A conversation must start with a user message")
        owed, seen = [], set()
        for _, calls, results, results_lead in turns:
            require(
                results == owed and results_lead, "Each tool_use needs its result first in the next message"
            )
            require(all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", call) for call in calls), "Invalid tool_use id")
            require(len(seen | set(calls)) == len(seen) + len(calls), "tool_use ids must be unique")
            owed, seen = calls, seen | set(calls)
        require(not owed, "tool_use ids were found without tool_result blocks")

    def stop_reason(self, say):
        return self.stops.get(say.stop, say.stop) or ("tool_use" if say.calls else "end_turn")


class AnthropicServer(ClaudeStandIn):
    adapter = AnthropicModel
    stops = {  # noqa: RUF012
        "stop": None,
        "length": "max_tokens",
        "filtered": "refusal",
        "malformed": "schema_enforcement_failed",
        "paused": "pause_turn",
    }
    overflow = Fail(400, "prompt is too long: 250000 tokens > 200000 maximum", "invalid_request_error")
    spent_quota = Fail(400, "Your credit balance is too low to access the API.", "invalid_request_error")

    def model(self, model_id="claude-haiku-5-5", **options):
        return AnthropicModel(model_id, **{"api_key": KEY, "base_url": self.url, **options})

    def environment(self):
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url}

    def error(self, fail):
        return {"type": "error", "error": {"type": fail.code or "api_error", "message": fail.message}}

    def check(self, path, headers, body):
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if key != KEY:
            raise Fail(401, f"invalid x-api-key {key}", "authentication_error")
        require(path == "/v1/messages" and headers.get("anthropic-version"), f"Unknown path {path}")
        unknown = body.keys() - MessageCreateParamsStreaming.__annotations__.keys()
        require(not unknown, f"{unknown}: Extra inputs are not permitted")
        require(0 < body.get("max_tokens", 0) <= 128_000, "max_tokens: Field required")
        require(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control")
        self.check_tools(body)
        if output := body.get("output_config", {}).get("format"):
            check_claude_schema(output["schema"])
        for block in body.get("system", ()):
            self.check_block(block)
        turns = []
        for position, message in enumerate(body["messages"]):
            blocks = message["content"]
            require(blocks, "messages: all messages must have non-empty content")
            for block in blocks:
                self.check_block(block)
                if block["type"] == "thinking":
                    self.check_thinking(body, position, block["thinking"], block["signature"])
            calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            lead = all(block["type"] == "tool_result" for block in blocks[: len(results)])
            turns.append((message["role"], calls, results, lead))
        self.check_turns(turns)
        is_paused = any(block["type"] == "server_tool_use" for block in body["messages"][-1]["content"])
        require(turns[-1][0] == "user" or is_paused, "This model does not support assistant message prefill")

    def check_tools(self, body):
        names = [tool["name"] for tool in body.get("tools", ())]
        require(all(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name) for name in names), "Invalid tool name")
        choice = body.get("tool_choice", {})
        require(names or not choice, "tool_choice may only be specified while providing tools")
        require("name" not in choice or choice["name"] in names, "Tool not found in provided tools")
        if choice.get("type") in ("any", "tool"):
            require(
                not UNFORCEABLE.search(body["model"]), "tool_choice forces tool use, which is unsupported"
            )
            require(
                body.get("thinking", {}).get("type") != "enabled",
                "tool_choice forces tool use while thinking",
            )

    def check_block(self, block):
        match block:
            case {"type": "text", "text": text}:
                require(text.strip(), "text content blocks must contain non-whitespace text")
            case {"type": "image" | "document" as kind, "source": {"type": "base64"} as source}:
                types = IMAGES if kind == "image" else ["application/pdf"]
                require(
                    source["media_type"] in types and source["data"], f"{kind}.source: invalid media_type"
                )
            case {"type": "image" | "document", "source": {"url": url}}:
                require(url.startswith("http"), "Only HTTP URLs are supported")
            case {"type": "tool_use", "input": arguments, "name": name}:
                require(
                    isinstance(arguments, dict) and re.fullmatch(r"[\w-]+", name, re.ASCII),
                    "Invalid tool_use",
                )
            case {"type": "tool_result", "content": content}:
                require(content, "tool_result content cannot be empty")
                for inner in content if isinstance(content, list) else ():
                    self.check_block(inner)
            case _:
                known = ("thinking", "redacted_thinking", "server_tool_use")
                require(block["type"] in known, f"Unknown block {block['type']}")

    def texts(self, body):
        said = [(m["role"], "".join(b.get("text", "") for b in m["content"])) for m in body["messages"]]
        return [(role, text) for role, text in said if text]

    def reply(self, say, body):
        content, number = [], len(self.bodies)
        if say.reasoning:
            signature = self.signature(body, len(body["messages"]), say.reasoning)
            content.append({"type": "thinking", "thinking": say.reasoning, "signature": signature})
        if say.text:
            content.append({"type": "text", "text": say.text})
        for index, (name, arguments) in enumerate(say.calls):
            content.append(
                {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": arguments}
            )
        if say.stop == "paused":
            content.append(
                {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": 1}}
            )
        usage = {
            "input_tokens": say.input_tokens - say.cached_tokens - say.cache_write_tokens,
            "cache_read_input_tokens": say.cached_tokens,
            "cache_creation_input_tokens": say.cache_write_tokens,
            "output_tokens": say.output_tokens,
            "output_tokens_details": {"thinking_tokens": say.reasoning_tokens},
        }
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"]}
        return message | {"content": content, "stop_reason": self.stop_reason(say), "usage": usage}

    def stream(self, say, body):
        def event(kind, **fields):
            return sse({"type": kind, **fields}, kind)

        whole = self.reply(say, body)
        outputs = {name: whole["usage"].pop(name) for name in ("output_tokens", "output_tokens_details")}
        opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield event("message_start", message=whole | opening)
        yield event("ping")
        for index, block in enumerate(whole["content"]):
            emptied = {
                key: type(block[key])() for key in block.keys() & {"text", "thinking", "signature", "input"}
            }
            yield event("content_block_start", index=index, content_block=block | emptied)
            yield from (
                event("content_block_delta", index=index, delta=delta) for delta in self.deltas(block)
            )
            yield event("content_block_stop", index=index)
        if say.ending == "error":
            yield sse(self.error(Fail(529, "Overloaded", "overloaded_error")), "error")
        if say.ending == "whole":
            usage = outputs | {"input_tokens": None}
            yield event("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=usage)
            yield event("message_stop")

    def deltas(self, block):
        for key in ("text", "thinking"):
            yield from ({"type": f"{key}_delta", key: piece} for piece in pieces(block.get(key, "")))
        if "signature" in block:
            yield {"type": "signature_delta", "signature": block["signature"]}
        if "input" in block:
            for piece in ["", *pieces(json.dumps(block["input"]) if block["input"] else "")]:
                yield {"type": "input_json_delta", "partial_json": piece}


def aws_frame(name, payload, kind="event"):
    """One message of AWS's binary event stream."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


class BedrockServer(ClaudeStandIn):
    adapter = BedrockModel
    stream_type = "application/vnd.amazon.eventstream"
    stops = {  # noqa: RUF012
        "stop": None,
        "length": "max_tokens",
        "refusal": "guardrail_intervened",
        "filtered": "content_filtered",
        "malformed": "malformed_tool_use",
    }
    overflow = Fail(400, "Input is too long for requested model.")
    spent_quota = Fail(400, "Your request exceeds the service quota.", "ServiceQuotaExceededException")

    def model(self, model_id="global.anthropic.claude-haiku-5-5", **options):
        return BedrockModel(
            model_id, **{"api_key": KEY, "base_url": self.url, "region": "us-east-1", **options}
        )

    def environment(self):
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
        return keys | {"AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url}

    def wants_stream(self, path, body):
        return path.endswith("-stream")

    def error(self, fail):
        codes = {400: "ValidationException", 403: "AccessDeniedException", 429: "ThrottlingException"}
        code = fail.code if "Exception" in (fail.code or "") else codes.get(fail.status)
        return {"__type": code or "InternalServerException", "message": fail.message}

    def check(self, path, headers, body):
        authorization = headers.get("authorization", "")
        if authorization != f"Bearer {KEY}" and f"Credential={KEY}/" not in authorization:
            raise Fail(403, f"The security token is invalid: {authorization}")
        require(re.fullmatch(r"/model/[^/]+/converse(-stream)?", path), f"Unknown path {path}")
        is_claude, is_nova, sent = "claude" in path, "nova" in path, json.dumps(body)
        require(
            sent.count('"cachePoint"') <= (4 if is_claude or is_nova else 0), "Unsupported prompt caching"
        )
        if "toolChoice" in body.get("toolConfig", {}):
            require((is_claude or is_nova) and not UNFORCEABLE.search(path), "toolChoice is not supported")
        if output := body.get("outputConfig", {}).get("textFormat"):
            require(is_claude and "fable" not in path, "This model doesn't support outputConfig.textFormat")
            check_claude_schema(json.loads(output["structure"]["jsonSchema"]["schema"]))
        for tool in body.get("toolConfig", {}).get("tools", ()):
            require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["toolSpec"]["name"]), "Invalid tool name")
        names, turns = [], []
        for block in body.get("system", ()):
            self.check_block(block, names, is_nova)
        for position, message in enumerate(body["messages"]):
            blocks = message["content"]
            kinds = [next(iter(block)) for block in blocks]
            require(blocks, "The content field in the Message object is empty")
            require(
                "document" not in kinds or "text" in kinds, "A text block must be included with documents"
            )
            if "toolResult" in kinds:
                beside = {"text", "image", "video", "audio", "cachePoint"} if is_claude or is_nova else set()
                require(
                    set(kinds) <= {"toolResult", *beside}, "These blocks cannot be sent with tool results"
                )
            for block in blocks:
                self.check_block(block, names, is_nova)
                if thought := block.get("reasoningContent", {}).get("reasoningText"):
                    self.check_thinking(body, position, thought["text"], thought.get("signature"))
            calls, results = (
                [b[k]["toolUseId"] for b in blocks if k in b] for k in ("toolUse", "toolResult")
            )
            require(
                "toolConfig" in body or not calls, "The toolConfig field must be defined to use tool blocks"
            )
            turns.append((message["role"], calls, results, set(kinds[: len(results)]) <= {"toolResult"}))
        self.check_turns(turns)
        require(
            [turn[0] for turn in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"], "Bad roles"
        )

    def check_block(self, block, names, is_nova):
        match block:
            case {"text": text}:
                require(text.strip(), "The text field in the ContentBlock object is blank")
            case {"image": image}:
                require(f"image/{image['format']}" in IMAGES, "Unknown image format")
            case {"document": {"name": name}}:
                require(
                    re.fullmatch(r"[A-Za-z0-9()\[\]-]+( [A-Za-z0-9()\[\]-]+)*", name), "Bad document name"
                )
                require(name not in names, "Messages can't contain duplicate document names")
                names.append(name)
            case {"video": _} | {"audio": _}:
                require(is_nova, "This model doesn't support that content block")
            case {"toolUse": call}:
                is_named = re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", call["name"])
                require(is_named and isinstance(call["input"], dict), "Invalid toolUse")
            case {"toolResult": result}:
                require(result["content"], "The content field in a toolResult is empty")
                for inner in result["content"]:
                    self.check_block(inner, names, is_nova)

    texts = AnthropicServer.texts

    def reply(self, say, body):
        content = []
        if say.reasoning:
            signature = self.signature(body, len(body["messages"]), say.reasoning)
            content.append(
                {"reasoningContent": {"reasoningText": {"text": say.reasoning, "signature": signature}}}
            )
        if say.text:
            content.append({"text": say.text})
        for index, (name, arguments) in enumerate(say.calls):
            call_id = f"tooluse_{len(self.bodies)}_{index}"
            content.append({"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}})
        usage = {
            "inputTokens": say.input_tokens - say.cached_tokens - say.cache_write_tokens,
            "cacheReadInputTokens": say.cached_tokens,
            "cacheWriteInputTokens": say.cache_write_tokens,
            "outputTokens": say.output_tokens,
            "totalTokens": say.input_tokens + say.output_tokens,
        }
        output = {"message": {"role": "assistant", "content": content}}
        return {
            "output": output,
            "stopReason": self.stop_reason(say),
            "usage": usage,
            "metrics": {"latencyMs": 1},
        }

    def stream(self, say, body):
        whole = self.reply(say, body)
        yield aws_frame("messageStart", {"role": "assistant"})
        for index, block in enumerate(whole["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield aws_frame("contentBlockStart", at | {"start": start})
            yield from (aws_frame("contentBlockDelta", at | {"delta": delta}) for delta in self.deltas(block))
            yield aws_frame("contentBlockStop", at)
        if say.ending == "error":
            yield aws_frame("throttlingException", {"message": "Too many tokens, please wait."}, "exception")
        if say.ending == "cut":
            yield aws_frame("messageStop", {"stopReason": "end_turn"})[:30]
        if say.ending == "whole":
            yield aws_frame("messageStop", {"stopReason": whole["stopReason"]})
            yield aws_frame("metadata", {"usage": whole["usage"], "metrics": whole["metrics"]})

    def deltas(self, block):
        yield from ({"text": piece} for piece in pieces(block.get("text", "")))
        if arguments := block.get("toolUse", {}).get("input"):
            yield from ({"toolUse": {"input": piece}} for piece in pieces(json.dumps(arguments)))
        if thought := block.get("reasoningContent", {}).get("reasoningText"):
            yield from ({"reasoningContent": {"text": piece}} for piece in pieces(thought["text"]))
            yield {"reasoningContent": {"signature": thought["signature"]}}
