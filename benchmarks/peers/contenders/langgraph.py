"""LangChain's `create_agent` on LangGraph's SQLite checkpointer, trimmed by a `before_model` middleware."""

import sqlite3
from contextlib import closing

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.messages import RemoveMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT, TURNS_IN_WINDOW, Mode, order_status


class Trim(AgentMiddleware):
    """Old messages leave the state, so checkpoints stay small. Earlier checkpoints still hold them."""

    def before_model(self, state: AgentState, runtime: object) -> dict | None:
        messages = state["messages"]
        starts = [index for index, message in enumerate(messages) if message.type == "human"]
        old = messages[: starts[-TURNS_IN_WINDOW - 1 :][0]]
        return {"messages": [RemoveMessage(id=message.id) for message in old]} if old else None

    async def abefore_model(self, state: AgentState, runtime: object) -> dict | None:
        return self.before_model(state, runtime)


class Contender:
    def __init__(self, path: str, mode: Mode) -> None:
        self.path = path
        if mode == "async":
            import aiosqlite
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = AsyncSqliteSaver(aiosqlite.connect(path))
        else:
            saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
        self.agent = create_agent(
            ChatOpenAI(model=MODEL, use_responses_api=False),
            [order_status] if mode == "tool" else [],
            system_prompt=SYSTEM_PROMPT,
            middleware=[Trim()],
            checkpointer=saver,
        )

    def chat(self, conversation: str, prompt: str) -> str:
        return self.agent.invoke(*_arguments(conversation, prompt))["messages"][-1].content

    async def a_chat(self, conversation: str, prompt: str) -> str:
        return (await self.agent.ainvoke(*_arguments(conversation, prompt)))["messages"][-1].content

    def stream(self, conversation: str, prompt: str) -> list[str]:
        chunks = self.agent.stream(*_arguments(conversation, prompt), stream_mode="messages")
        return [chunk.content for chunk, _ in chunks if chunk.content]

    def stored(self) -> int:
        with closing(sqlite3.connect(self.path)) as connection:
            states = (saved.checkpoint["channel_values"] for saved in SqliteSaver(connection).list(None))
            latest = (state["messages"][-1] for state in states if state.get("messages"))
            return len({message.id for message in latest if message.type == "ai" and message.content})


def _arguments(conversation: str, prompt: str) -> tuple[dict, dict]:
    return {"messages": [{"role": "user", "content": prompt}]}, {"configurable": {"thread_id": conversation}}
