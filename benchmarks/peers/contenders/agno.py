"""One Agno agent for all sessions, on its SQLite database: the async one for async calls."""

from agno.agent import Agent, RunContentEvent
from agno.db.sqlite import AsyncSqliteDb, SqliteDb
from agno.models.openai import OpenAIChat

from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT, TURNS_IN_WINDOW, Mode, count, order_status


class Contender:
    def __init__(self, path: str, mode: Mode) -> None:
        self.path = path
        self.agent = Agent(
            id="support",
            model=OpenAIChat(id=MODEL),
            system_message=SYSTEM_PROMPT,
            tools=[order_status] if mode == "tool" else None,
            db=(AsyncSqliteDb if mode == "async" else SqliteDb)(db_file=path),
            add_history_to_context=True,
            num_history_runs=TURNS_IN_WINDOW,
            telemetry=False,
        )

    def chat(self, conversation: str, prompt: str) -> str:
        return self.agent.run(prompt, session_id=conversation).content

    async def a_chat(self, conversation: str, prompt: str) -> str:
        return (await self.agent.arun(prompt, session_id=conversation)).content

    def stream(self, conversation: str, prompt: str) -> list[str]:
        events = self.agent.run(prompt, session_id=conversation, stream=True)
        return [event.content for event in events if isinstance(event, RunContentEvent) and event.content]

    def stored(self) -> int:
        return count(self.path, "SELECT count(*) FROM agno_runs WHERE status = 'COMPLETED'")
