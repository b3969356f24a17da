"""pixagent with its defaults. The model is named as OpenAI's own, so each turn is also priced."""

from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT, Mode, count, order_status
from pixagent import Agent


class Contender:
    def __init__(self, path: str, mode: Mode) -> None:
        self.path = path
        tools = [order_status] if mode == "tool" else None
        self.agent = Agent("support", SYSTEM_PROMPT, f"openai-chat/{MODEL}", tools=tools, db=path)
        self.call = self.agent.tool_call if tools else self.agent.chat

    def chat(self, conversation: str, prompt: str) -> str:
        return self.call(prompt, conversation_id=conversation)

    async def a_chat(self, conversation: str, prompt: str) -> str:
        return await self.agent.a_chat(prompt, conversation_id=conversation)

    def stream(self, conversation: str, prompt: str) -> list[str]:
        events = self.agent.stream_invoke(prompt, conversation_id=conversation)
        return [event.delta for event in events if event.type == "text"]

    def stored(self) -> int:
        return count(self.path, "SELECT count(*) FROM support_agent WHERE status = 'completed' AND cost_usd")
