"""A stored turn, opened for reading."""

from pixagent.errors import NotFound
from pixagent.messages import Request
from pixagent.runtime.definition import Definition
from pixagent.runtime.requests import rebuild
from pixagent.runtime.results import step_result
from pixagent.store import leases, turns
from pixagent.values import checked_id


class StoredTurn:
    """What `agent.turn(turn_id)` gives. `usage` includes its sub-agents."""

    def __init__(self, definition: Definition, turn_id: str) -> None:
        self._database, agent = definition.database, definition.registration.agent
        leases.recover(self._database)
        stored = self._database.read(lambda tx: turns.load(tx, agent, checked_id("turn_id", turn_id)))
        self._record = stored.record
        self.turn_id = turn_id
        self.conversation_id: str = stored.row.conversation_id
        self.user_id: str | None = stored.row.user_id
        self.status: str = stored.row.status
        self.error: str | None = stored.row.error
        self.user_message = stored.record.user_message
        self.agent_response = stored.record.answer
        self.usage = stored.spent
        self.steps = [
            step_result(call, definition.name) for call in self._record.replies() if call.purpose == "answer"
        ]

    def request(self, step: int = 1, purpose: str = "answer") -> Request:
        """Exactly what the model was given at a step, on the last attempt. Steps start at 1."""
        calls = [call for call in self._record.calls if (call.step, call.purpose) == (step, purpose)]
        if not calls:
            steps = sorted({call.step for call in self._record.calls if call.purpose == purpose})
            raise NotFound(
                f"The turn {self.turn_id!r} has no {purpose} request at step {step}. Its steps: {steps}."
            )
        return self._database.read(lambda tx: rebuild(tx, self._record, calls[-1]))

    def requests(self) -> list[Request]:
        """Every request of the turn in order, plans and failed attempts included."""
        return self._database.read(
            lambda tx: [rebuild(tx, self._record, call) for call in self._record.calls]
        )

    def __repr__(self) -> str:
        return f"StoredTurn({self.turn_id!r}, status={self.status!r})"
