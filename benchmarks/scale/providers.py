"""A stored turn on each provider, beside that SDK's usual call with the same messages."""

import os
from collections.abc import Callable

from benchmarks.harness import require
from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT
from benchmarks.scale.sites import Figures, Site, agent_in, history, medians, prompt

Messages = list[dict[str, str]]
Call = Callable[[str, Messages], str]


def beside_sdks(site: Site, window: int) -> Figures:
    # Variables, so that each model counts as its provider's own and is priced.
    urls = ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    keys = ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    os.environ.update(dict.fromkeys(urls, site.server.url()) | dict.fromkeys(keys, "dummy-key"))
    os.environ.update(AWS_DEFAULT_REGION="us-east-1", AWS_CONFIG_FILE=os.devnull)
    db = site.database()
    for title, (model, connect) in _PROVIDERS.items():
        ours, theirs = _compare(site, db, model, connect(), window)
        yield f"{title}: stored turn (ms)", ours
        yield f"{title}: turn ÷ the SDK's usual call", ours / theirs


def _compare(site: Site, db: str, model: str, call: Call, window: int) -> list[float]:
    provider, _, model_id = model.partition("/")
    agent, messages = agent_in(db, provider, model=model, n_latest_messages=window), history(window + 1)
    agent.conversation().append(messages[:-1])
    works = (lambda: agent.chat(prompt()), lambda: call(model_id, messages))
    times = medians(*works, rounds=100, warm_up=window // 2)
    lengths = set()
    for work in works:
        work()
        body = site.server.heard()[1]
        sent = body.get("messages") or body.get("input") or body["contents"]
        lengths.add(sum(message["role"] != "system" for message in sent))
    require(lengths == {window + 1}, f"{model} sent {lengths} messages.")
    return times


def _chat_completions() -> Call:
    from openai import OpenAI

    create, system = OpenAI().chat.completions.create, {"role": "system", "content": SYSTEM_PROMPT}
    return lambda model, messages: (
        create(model=model, messages=[system, *messages]).choices[0].message.content
    )


def _responses() -> Call:
    from openai import OpenAI

    create = OpenAI().responses.create
    return lambda model, messages: create(model=model, instructions=SYSTEM_PROMPT, input=messages).output_text


def _anthropic() -> Call:
    from anthropic import Anthropic

    create, options = Anthropic().messages.create, {"system": SYSTEM_PROMPT, "max_tokens": 1024}
    return lambda model, messages: create(model=model, messages=messages, **options).content[0].text


def _bedrock() -> Call:
    import boto3

    client = boto3.client("bedrock-runtime")

    def call(model: str, messages: Messages) -> str:
        said = [{"role": each["role"], "content": [{"text": each["content"]}]} for each in messages]
        reply = client.converse(modelId=model, system=[{"text": SYSTEM_PROMPT}], messages=said)
        return reply["output"]["message"]["content"][0]["text"]

    return call


def _gemini() -> Call:
    from google import genai

    client, roles = genai.Client(), {"user": "user", "assistant": "model"}

    def call(model: str, messages: Messages) -> str:
        said = [{"role": roles[each["role"]], "parts": [{"text": each["content"]}]} for each in messages]
        config = {"system_instruction": SYSTEM_PROMPT}
        return client.models.generate_content(model=model, contents=said, config=config).text

    return call


_PROVIDERS = {
    "Chat Completions": (f"openai-chat/{MODEL}", _chat_completions),
    "Responses": (f"openai/{MODEL}", _responses),
    "Anthropic": ("anthropic/claude-haiku-5-5", _anthropic),
    "Bedrock": ("bedrock/global.anthropic.claude-haiku-5-5", _bedrock),
    "Gemini": ("gemini/gemini-3.5-flash-lite", _gemini),
}
