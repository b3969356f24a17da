"""Writes a conversation to a file, as it is at one moment, a page of turns at a time."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

from pydantic import BaseModel
from sqlalchemy import bindparam, select, union

from pixagent.errors import InvalidInput
from pixagent.messages import Json
from pixagent.store import archive, contents
from pixagent.store.archive import ConfigLine, ContentLine, ConversationLine, EndLine, Line, TurnLine
from pixagent.store.columns import among
from pixagent.store.conversations import require
from pixagent.store.database import Database
from pixagent.store.leases import Address
from pixagent.store.schema import (
    agents,
    configs,
    conversations,
    cuts,
    holds,
    model_calls,
    spans,
    tool_calls,
    turns,
)
from pixagent.store.transaction import Row, Transaction

_PAGE = 100

_CONVERSATION = (
    select(conversations, agents.c.name).join(agents).where(conversations.c.id == bindparam("conversation"))
)
_keys = select(turns.c.id, turns.c.key)
_KEYS = union(
    _keys.where(turns.c.conversation == bindparam("conversation"), turns.c.status != "running"),
    _keys.where(
        spans.c.conversation == bindparam("conversation"),
        turns.c.branch == spans.c.branch,
        turns.c.seq <= spans.c.reach,
    ),
)
_TURNS = select(turns).where(among(turns.c.id, "turns")).order_by(turns.c.id)
_MODEL_CALLS = select(model_calls).where(among(model_calls.c.turn, "turns")).order_by(model_calls.c.position)
_TOOL_CALLS = select(tool_calls).where(among(tool_calls.c.turn, "turns")).order_by(tool_calls.c.part)
_HOLDS = select(holds).where(among(holds.c.turn, "turns"))
_CUTS = select(cuts).where(among(cuts.c.turn, "turns")).order_by(cuts.c.id)
_CHILD_THREADS = select(turns.c.conversation).where(among(turns.c.parent, "turns")).order_by(turns.c.id)
_CONFIG = select(configs).where(configs.c.id == bindparam("config"))


def export(database: Database, address: Address, path: Path) -> None:
    """The file takes its name only once it is whole, and only its owner can read it. This only reads."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise InvalidInput(f"Cannot export to {path}, which is not a file. Pass a name such as thread.jsonl.")
    if str(path).removesuffix("-wal").removesuffix("-shm") == os.path.realpath(
        database.engine.url.database or ""
    ):
        raise InvalidInput(f"{path} is the database itself. Pass a name such as thread.jsonl.")
    conversation = database.read(lambda tx: require(tx, address)).id
    try:
        database.snapshot(lambda tx: _write(path, _Export(tx).lines(conversation)))
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _write(path: Path, lines: Iterator[Line]) -> None:
    with NamedTemporaryFile("wb", dir=path.parent, prefix=".pixagent-", delete=False) as file:
        try:
            file.writelines(archive.encoded(line).encode() for line in lines)
            file.flush()
            os.fsync(file.fileno())  # the thread may be deleted next
            file.close()
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


class _Export:
    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.keys: dict[int | None, str] = {}
        self.configs: dict[int, str] = {}
        self.digests: set[str] = set()

    def lines(self, conversation: int) -> Iterator[Line]:
        threads, seen, count = [conversation], {conversation}, 0
        for thread in threads:
            keys = dict(self.tx.all(_KEYS, conversation=thread))
            self.keys |= keys
            yield self._labels(thread)
            ids = sorted(keys)
            for start in range(0, len(ids), _PAGE):
                yield from self._page(ids[start : start + _PAGE])
            count += len(ids)
            children = dict.fromkeys(self.tx.scalars(_CHILD_THREADS, turns=ids))
            threads += [child for child in children if child not in seen]
            seen.update(children)
        yield EndLine(turns=count)

    def _labels(self, conversation: int) -> ConversationLine:
        if (row := self.tx.first(_CONVERSATION, conversation=conversation)) is None:
            raise InvalidInput("The conversation has just been deleted, so there is nothing to export.")
        names = {"format": archive.FORMAT, "agent": row.name, "conversation_id": row.key}
        prompt = contents.load(self.tx, [row.prompt]).get(row.prompt)
        fields = _shared(ConversationLine, row) | names
        return ConversationLine(**fields, system_prompt=prompt, last_turn_id=self.keys.get(row.tip))

    def _page(self, ids: Sequence[int]) -> Iterator[Line]:
        runs, calls, held, cut = defaultdict(list), defaultdict(list), defaultdict(list), defaultdict(list)
        for row in self.tx.all(_TOOL_CALLS, turns=ids):
            fields = _shared(archive.ToolCall, row) | {"ran": row.attempt is not None}
            runs[row.turn, row.model_call].append(fields)
        for row in self.tx.all(_MODEL_CALLS, turns=ids):
            links = {
                "history_turn_id": self.keys.get(row.history_tip),
                "tool_calls": runs[row.turn, row.position],
            }
            calls[row.turn].append(_shared(archive.ModelCall, row) | links)
        for row in self.tx.all(_HOLDS, turns=ids):
            held[row.turn].append(row.digest)
        for row in self.tx.all(_CUTS, turns=ids):
            cut[row.turn].append(_shared(archive.Cut, row))
        for row in self.tx.all(_TURNS, turns=ids):
            if row.config not in self.configs:
                yield self._config(row.config)
            links = {
                "turn_id": row.key,
                "previous_turn_id": self.keys.get(row.prev),
                "parent_turn_id": self.keys.get(row.parent),
                "config": self.configs[row.config],
                "contents": held[row.id],
                "model_calls": calls[row.id],
                "cuts": cut.get(row.id),
            }
            turn = TurnLine.model_validate(_shared(TurnLine, row) | links)
            turn.contents = sorted(turn.digests())
            yield from self._contents([digest for digest in turn.contents if digest not in self.digests])
            yield turn

    def _config(self, config: int) -> ConfigLine:
        row = self.tx.all(_CONFIG, config=config)[0]
        self.configs[config] = row.fingerprint
        bodies = contents.load(self.tx, [row.prompt, row.toolset])
        tools = json.loads(bodies[row.toolset])
        return ConfigLine(
            id=row.fingerprint,
            model=row.model,
            system_prompt=bodies[row.prompt],
            tools=tools,
            settings=row.settings,
        )

    def _contents(self, digests: Sequence[str]) -> Iterator[ContentLine]:
        self.digests.update(digests)
        for digest in digests:
            yield ContentLine.of(digest, contents.load(self.tx, [digest])[digest])


def _shared(line: type[BaseModel], row: Row) -> Json:
    """The columns that go into a line under their own names."""
    fields = line.model_fields
    return {name: value for name, value in zip(row._fields, row, strict=True) if name in fields}
