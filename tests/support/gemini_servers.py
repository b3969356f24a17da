"""A stand-in for generateContent, on the Gemini API and on Vertex AI."""

import base64
import hashlib
import json
import re

from google.genai import types
from pydantic import ValidationError

from pixagent.models import GeminiModel
from tests.support.loopback import KEY, Fail, StandIn, pieces, require, schemas_in, sse

PLACEHOLDER = b"skip_thought_signature_validator"
STOPS = {
    "stop": "STOP",
    "length": "MAX_TOKENS",
    "refusal": "PROHIBITED_CONTENT",
    "filtered": "SAFETY",
    "malformed": "MALFORMED_FUNCTION_CALL",
    "paused": "CONTINUATION",
}


def check_schema(schema):
    for node in schemas_in(schema):
        unknown = node.keys() & {"const", "$schema", "discriminator", "exclusiveMinimum", "exclusiveMaximum"}
        require(not unknown, f"Invalid JSON payload received. Unknown name {unknown}")
        require("$ref" not in node or node.keys() <= {"$ref", "$defs"}, "$ref cannot have siblings")


class GeminiServer(StandIn):
    adapter = GeminiModel
    overflow = Fail(400, "The input token count (2000000) exceeds the maximum number of tokens allowed.")
    spent_quota = Fail(429, 'You exceeded your quota. "quotaId": "GenerateRequestsPerDayPerProjectPerModel"')
    account = "first"

    def model(self, model_id="gemini-3.5-flash-lite", **options):
        return GeminiModel(model_id, **{"api_key": KEY, "base_url": self.url, **options})

    def environment(self):
        return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.url}

    def wants_stream(self, path, body):
        return ":streamGenerateContent" in path

    def error(self, fail):
        status = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}.get(fail.status, "UNAVAILABLE")
        return {"error": {"code": fail.status, "message": fail.message, "status": status}}

    def signature(self):
        """Bytes that are no text, and whose base64 differs between the two alphabets."""
        service = "vertex" if "publishers/" in self.paths[-1] else "gemini"
        return b"\xfb\xff\xfe\x00" + hashlib.sha256(f"{self.url} {self.account} {service}".encode()).digest()

    def check(self, path, headers, body):
        key = headers.get("x-goog-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        require(key == KEY, f"API key not valid: {key}")
        require(
            re.search(r"/models/[^/]+:(generateContent|streamGenerateContent\?alt=sse)$", path), "Not found"
        )
        try:
            contents = [
                types.Content.model_validate_json(json.dumps(content)) for content in body["contents"]
            ]
            tools = [types.Tool.model_validate(tool) for tool in body.get("tools", ())]
        except ValidationError as error:
            raise Fail(400, f"Invalid JSON payload received. {error}") from error
        self.check_config(body, [function for tool in tools for function in tool.function_declarations or ()])
        roles = [content.role for content in contents]
        require(
            roles == ["user", "model"] * (len(roles) // 2) + ["user"], "Turns must alternate and end on user"
        )
        owed = []
        for content in contents:
            require(content.parts, "contents.parts must not be empty")
            results = [(r.name, r.id) for part in content.parts if (r := part.function_response)]
            require(results == owed, "Function response parts must match the function call parts")
            calls = [part for part in content.parts if part.function_call]
            require(not calls or calls[0].thought_signature, "Function call is missing a thought_signature")
            owed = [(part.function_call.name, part.function_call.id) for part in calls]
            for part in content.parts:
                self.check_part(part)

    def check_config(self, body, functions):
        for function in functions:
            require(
                re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", function.name, re.ASCII), "Invalid function name"
            )
            check_schema(function.parameters_json_schema)
        calling = types.ToolConfig.model_validate(body.get("toolConfig", {})).function_calling_config
        require(functions or not calling, "Function calling config is set without function_declarations")
        if calling and calling.allowed_function_names:
            require(calling.mode == "ANY", "allowed_function_names needs the mode ANY")
        check_schema(body.get("generationConfig", {}).get("responseJsonSchema", {}))

    def check_part(self, part):
        require(
            part.thought_signature in (None, PLACEHOLDER, self.signature()), "Corrupted thought signature."
        )
        require(part.text != "" or part.thought_signature, "Unable to submit an empty text parameter")
        if part.inline_data:
            known = re.fullmatch(
                r"image/(png|jpeg|webp|hei[cf])|(audio|video)/.+|application/pdf", part.inline_data.mime_type
            )
            require(known, f"Unsupported MIME type: {part.inline_data.mime_type}")
        if part.function_response:
            require('"$ref":' not in json.dumps(part.function_response.response), "Unknown part reference")

    def texts(self, body):
        def text(content):
            return "".join(part.get("text", "") for part in content["parts"] if not part.get("thought"))

        return [
            ("user" if c["role"] == "user" else "assistant", text(c)) for c in body["contents"] if text(c)
        ]

    def reply(self, say, body):
        parts = [{"text": say.reasoning, "thought": True}] if say.reasoning else []
        parts += [{"text": say.text}] if say.text else []
        calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
        for index, call in enumerate(calls if len(self.bodies) % 2 else ()):  # ids are optional
            call["functionCall"]["id"] = f"fc-{len(self.bodies)}-{index}"
        if calls or (say.reasoning and say.text):
            (calls[0] if calls else parts[-1])["thoughtSignature"] = base64.b64encode(
                self.signature()
            ).decode()
        candidate = {"content": {"role": "model", "parts": parts + calls}}
        candidate["finishReason"] = STOPS.get(say.stop, "OTHER")
        if say.stop == "paused":
            candidate["continuationToken"] = base64.b64encode(b"go on").decode()
        usage = {
            "promptTokenCount": say.input_tokens,
            "cachedContentTokenCount": say.cached_tokens,
            "candidatesTokenCount": say.output_tokens - say.reasoning_tokens,
            "thoughtsTokenCount": say.reasoning_tokens,
        }
        return {"candidates": [candidate], "usageMetadata": usage}

    def stream(self, say, body):
        def chunk(part, **candidate):
            return {"candidates": [{"content": {"role": "model", "parts": [part]}, **candidate}]}

        whole = self.reply(say, body)
        [candidate], usage = whole["candidates"], whole["usageMetadata"]
        yield sse({"usageMetadata": {"cachedContentTokenCount": usage.pop("cachedContentTokenCount")}})
        last = {"text": ""}
        for part in candidate.pop("content")["parts"]:
            if "text" not in part:
                yield sse(chunk(part))
                continue
            if "thoughtSignature" in part:
                last["thoughtSignature"] = part.pop("thoughtSignature")
            yield from (sse(chunk(part | {"text": piece})) for piece in pieces(part["text"]))
        if say.ending == "error":
            yield json.dumps(self.error(Fail(503, "The model is overloaded.")), indent=2).encode() + b"\n"
        if say.ending == "whole":
            yield sse(chunk(last, **candidate) | {"usageMetadata": usage})
