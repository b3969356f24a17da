"""One thread of an agent."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from pixagent.calls import Calls
from pixagent.errors import InvalidInput
from pixagent.media import Attachment
from pixagent.messages import Message
from pixagent.runtime import drivers
from pixagent.runtime.definition import Definition
from pixagent.runtime.effects import Flow, Store
from pixagent.runtime.job import Job, Mode, Said, job_for, message_from, new_id
from pixagent.runtime.queueing import between_turns
from pixagent.store import conversations, erasure, leases, views
from pixagent.store.conversations import Exchange
from pixagent.store.erasure import Erased
from pixagent.store.leases import Address
from pixagent.store.read import table_of
from pixagent.store.rows import Rows
from pixagent.store.transaction import Row, Transaction
from pixagent.values import checked_id, checked_text, jsonable


def _labelled(name: str) -> Any:
    return property(
        lambda thread: thread._label(name),
        lambda thread, value: thread.update(**{name: value}),
        doc=f"The thread's {name} as it is stored now, or None. Assigning to it is `update`.",
    )


class Conversation(Calls):
    """A thread's name and owner, with the agent's calls bound to them. It holds no other state.

    Adding to a thread takes its owner's `user_id`. Reading and managing it also work with none.
    """

    title: str | None = _labelled("title")
    metadata: Any = _labelled("metadata")
    system_prompt: str | None = _labelled("system_prompt")

    def __init__(self, definition: Definition, conversation_id: str, user_id: str | None) -> None:
        self._definition = definition
        self._database = definition.database
        self.id = checked_id("conversation_id", conversation_id)
        self.user_id = None if user_id is None else checked_id("user_id", user_id)

    def messages(self) -> Rows:
        """The thread's rows in the memory view, oldest first."""
        self._database.read(self._existing)
        memory = table_of(self._database, self._definition.name, views.KINDS["memory"])
        return memory.where(memory.conversation_id == self.id).collect()

    def append(self, messages: Iterable[Said]) -> list[str]:
        """Add history from elsewhere, all or none, and give its turn ids. No model is called.

        A user message and the answer after it make one turn; any other message is a turn by itself.
        """
        return drivers.run(self._append(messages))

    async def a_append(self, messages: Iterable[Said]) -> list[str]:
        """`append`, for async code."""
        return await drivers.a_run(self._append(messages))

    def fork(self, at: str | None = None, conversation_id: str | None = None) -> "Conversation":
        """A new thread that shares this one's past up to and including the turn `at`, or all of it."""
        key = (
            f"fork-{new_id()}" if conversation_id is None else checked_id("conversation_id", conversation_id)
        )
        address = self._address
        fork = partial(conversations.fork, address=address, at=at, new_id=key)
        owner = self._database.write(conversations.starting(address._replace(conversation_id=key), fork))
        return Conversation(self._definition, key, owner)

    def rewind(self, to: str | None) -> None:
        """Make the turn `to` the thread's last, or with None empty it. Later turns leave memory but stay
        in the turn log, and rewinding to one of them brings it back."""
        drivers.run(self._rewind(to))

    async def a_rewind(self, to: str | None) -> None:
        """`rewind`, for async code."""
        await drivers.a_run(self._rewind(to))

    def tree(self) -> Rows:
        """Every completed turn of this thread and of those it shares a past with, rewound ones too.

        `previous_turn_id` links them, and `in_memory` marks this thread's present path.
        """
        found = self._database.read(lambda tx: conversations.tree(tx, self._address))
        return Rows(
            conversations.TREE_COLUMNS, [row._replace(in_memory=bool(row.in_memory)) for row in found]
        )

    def update(self, **labels: Any) -> Self:
        """Set the thread's `title`, `metadata` or `system_prompt`; None removes one.

        Its system prompt replaces the agent's, and a call's own replaces both.
        """
        if unknown := labels.keys() - {"title", "metadata", "system_prompt"}:
            raise TypeError(f"update() takes title, metadata and system_prompt, not {min(unknown)!r}.")
        changes = {
            name.removeprefix("system_"): jsonable(value)
            if name == "metadata" or value is None
            else checked_text(name, value)
            for name, value in labels.items()
        }
        if changes:
            self._database.write(lambda tx: conversations.label(tx, self._address, changes))
        return self

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the thread to a JSONL file, with its logs, attachments, labels and sub-agents' turns."""
        from pixagent.store.exporting import export

        leases.recover(self._database)
        export(self._database, self._address, Path(path).expanduser())

    def import_(self, path: str | os.PathLike[str]) -> list[str]:
        """Make this thread, which must not exist yet, from an export, and give its turn ids.

        A turn keeps its id unless the agent already has a turn of that id.
        """
        from pixagent.store.archive import Archive
        from pixagent.store.importing import restore

        archive, address = Archive(Path(path).expanduser()), self._address
        make = partial(restore, archive=archive, agent=self._definition.name, address=address)
        return self._database.write(conversations.starting(address, make))

    def delete(self) -> Erased:
        """Delete the thread with its logs, attachments and sub-agents' turns. Its forks stay whole."""
        return erasure.erase_chosen(self._database, lambda tx: [row.id for row in self._existing(tx)])

    def __repr__(self) -> str:
        return f"Conversation({self.id!r}, agent={self._definition.name!r}, user_id={self.user_id!r})"

    @property
    def _address(self) -> Address:
        return Address(*self._definition.registration, self.id, self.user_id)

    def _job(
        self, mode: Mode, message: str, options: Mapping[str, Any], image: Attachment | None = None
    ) -> Job:
        bound = {"conversation_id": self.id, "user_id": self.user_id or options.get("user_id")}
        if any(options.get(name) not in (None, value) for name, value in bound.items()):
            raise InvalidInput(f"{self} takes no other conversation_id or user_id. Call the agent instead.")
        return job_for(self._definition, mode, message, {**options, **bound}, image)

    def _existing(self, tx: Transaction) -> list[Row]:
        return [conversations.require(tx, self._address)] if leases.find(tx, self._address) else []

    def _label(self, name: str) -> Any:
        self._database.read(self._existing)
        threads = table_of(self._database, self._definition.name, views.CONVERSATIONS)
        return next(iter(threads.where(threads.conversation_id == self.id).collect()[name]), None)

    def _append(self, messages: Iterable[Said]) -> Flow[list[str]]:
        if isinstance(messages, Mapping | str | Message):
            raise InvalidInput("append takes a list of messages. Write append([...]), even for one.")
        if exchanges := _exchanges(map(message_from, messages)):
            yield from between_turns(
                self._definition,
                self._address,
                lambda tx, row: conversations.append(tx, self._address, row, exchanges),
            )
        return [exchange.turn_id for exchange in exchanges]

    def _rewind(self, to: str | None) -> Flow[None]:
        found = yield from Store(self._database, lambda tx: conversations.require(tx, self._address))
        as_owner = self._address._replace(user_id=found.user_id)
        yield from between_turns(
            self._definition, as_owner, lambda tx, row: conversations.rewind(tx, row, to)
        )


def _exchanges(messages: Iterable[Message]) -> list[Exchange]:
    exchanges: list[Exchange] = []
    for message in messages:
        if message.role == "user":
            exchanges.append(Exchange(new_id(), message.text, message.media, None))
        elif exchanges and exchanges[-1].answer is None:
            exchanges[-1] = exchanges[-1]._replace(answer=message.text)
        else:
            exchanges.append(Exchange(new_id(), None, (), message.text))
    return exchanges
