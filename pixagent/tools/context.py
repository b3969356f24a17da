"""What a tool can know about the turn that called it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Connection


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Give a tool a parameter of this type to receive it. The model neither sees nor sets it.

    `idempotency_key` is the same each time this call is run, and differs for every other call.
    """

    agent: str
    conversation_id: str
    user_id: str | None
    turn_id: str
    call_id: str
    idempotency_key: str
    _transaction: Callable[[], AbstractContextManager["Connection"]] = field(repr=False)

    def transaction(self) -> AbstractContextManager["Connection"]:
        """A SQLAlchemy connection to the agent's database, for a `with` block in a plain `def` tool.

        Its writes commit when the tool returns, together with the call's log row. If the tool raises
        or the process dies, they are rolled back.
        """
        return self._transaction()
