"""The OpenAI Agents SDK, with one `SQLiteSession` kept open for each conversation."""

import asyncio
from functools import cache

from agents import Agent, OpenAIChatCompletionsModel, Runner, SessionSettings, SQLiteSession, function_tool
from openai import AsyncOpenAI

from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT, TURNS_IN_WINDOW, Mode, count, order_status


class Contender:
    def __init__(self, path: str, mode: Mode) -> None:
        self.path = path
        self.agent = Agent(
            name="support",
            instructions=SYSTEM_PROMPT,
            model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI()),
            tools=[function_tool(order_status)] if mode == "tool" else [],
        )
        settings = SessionSettings(limit=TURNS_IN_WINDOW * (4 if mode == "tool" else 2))
        self.session = cache(lambda key: SQLiteSession(key, path, session_settings=settings))
        self.loop = asyncio.Runner()  # it streams only to async code

    def chat(self, conversation: str, prompt: str) -> str:
        return Runner.run_sync(self.agent, prompt, session=self.session(conversation)).final_output

    async def a_chat(self, conversation: str, prompt: str) -> str:
        return (await Runner.run(self.agent, prompt, session=self.session(conversation))).final_output

    def stream(self, conversation: str, prompt: str) -> list[str]:
        async def read() -> list[str]:
            result = Runner.run_streamed(self.agent, prompt, session=self.session(conversation))
            return [
                event.data.delta
                async for event in result.stream_events()
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
            ]

        return [piece for piece in self.loop.run(read()) if piece]

    def stored(self) -> int:
        answers = "json_extract(message_data, '$.role') = 'assistant'"
        return count(self.path, f"SELECT count(*) FROM agent_messages WHERE {answers}")
