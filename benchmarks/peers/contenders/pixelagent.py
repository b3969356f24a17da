"""Pixelagent, on the PostgreSQL that Pixeltable starts in PIXELTABLE_HOME. It has no stream and no async."""

from pathlib import Path

import pixeltable as pxt
from pixelagent.openai import Agent

from benchmarks.peers import contenders
from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT, Mode


@pxt.udf
def order_status(order_id: str) -> dict:
    """Look up where an order is."""
    return contenders.order_status(order_id)


class Contender:
    def __init__(self, path: str, mode: Mode) -> None:
        tools = pxt.tools(order_status) if mode == "tool" else None
        self.agent = Agent(Path(path).stem, SYSTEM_PROMPT, MODEL, tools=tools)
        self.call = self.agent.tool_call if tools else self.agent.chat

    def chat(self, conversation: str, prompt: str) -> str:
        return self.call(prompt, conversation_id=conversation)

    def stored(self) -> int:
        return self.agent.memory.where(self.agent.memory.role == "assistant").count()

    def size(self) -> int:
        with pxt.env.Env.get().engine.connect() as connection:
            return connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar()
