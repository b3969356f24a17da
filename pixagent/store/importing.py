"""Stores a checked export as a new conversation, in one transaction."""

import time

from pydantic import BaseModel
from sqlalchemy import Table, bindparam, select

from pixagent.errors import NotFound, WrongUser
from pixagent.messages import Json
from pixagent.store import agents, contents, conversations, leases, schema, turns
from pixagent.store.agents import Config
from pixagent.store.archive import Archive, Call, Thread, TurnLine
from pixagent.store.columns import among
from pixagent.store.contents import Content, digest_of
from pixagent.store.leases import UPDATE_CONVERSATION, UPDATE_TURN, Address
from pixagent.store.records import TurnRecord
from pixagent.store.transaction import Row, Transaction
from pixagent.values import dumps

_AGENT = select(schema.agents.c.id).where(schema.agents.c.name == bindparam("name"))
_TAKEN = select(schema.turns.c.key).where(
    schema.turns.c.agent == bindparam("agent"), among(schema.turns.c.key, "keys")
)


def restore(tx: Transaction, archive: Archive, agent: str, address: Address) -> list[str]:
    """Give the ids that the conversation's turns now have."""
    first, *others = archive.threads
    owner = first.labels.user_id or address.user_id
    if address.user_id not in (None, owner):
        raise WrongUser(f"{archive.path} holds the conversation of another user_id. Nothing was changed.")
    tx.dialect.lock_schema(tx)
    start = time.monotonic()
    job = _Import(tx, archive, is_same_agent=first.labels.agent == agent)
    made, keys = job.thread(first, address._replace(user_id=owner))
    for thread in others:
        labels = thread.labels
        found = address.agent if labels.agent == first.labels.agent else _sub_agent(tx, labels.agent)
        place = Address(found, 0, labels.conversation_id, owner)
        if leases.find(tx, place):
            place = place._replace(conversation_id=f"run-{digest_of(f'{made} {place.conversation_id}')}")
        job.thread(thread, place)
    leases.make_up_for(tx, time.monotonic() - start)
    return keys


class _Import:
    def __init__(self, tx: Transaction, archive: Archive, is_same_agent: bool) -> None:
        self.tx = tx
        self.archive = archive
        self.is_same_agent = is_same_agent
        self.ids: dict[str | None, int] = {}
        self.configs: dict[tuple[int, str], int] = {}
        self.saved: set[str] = set()

    def thread(self, thread: Thread, address: Address) -> tuple[int, list[str]]:
        labels, made = thread.labels, leases.create(self.tx, address)
        conversations.label(self.tx, address, {"prompt": labels.system_prompt})
        taken = set(self.tx.scalars(_TAKEN, agent=address.agent, keys=thread.turns))
        keys = {key: digest_of(f"{made.id} {key}") if key in taken else key for key in thread.turns}
        for turn in thread.turns.values():
            self._add_turn(turn, keys[turn.turn_id], made)
        for turn in thread.turns.values():
            self._add_calls(turn, keys)
        self._remember(thread, made)
        conversations.move_tip(self.tx, made.id, self.ids.get(labels.last_turn_id))
        untold = any(turn.untold for turn in thread.turns.values())
        columns = _columns(labels, schema.conversations, "agent", "user_id")
        self.tx.run(UPDATE_CONVERSATION, conversation=made.id, **columns, untold=untold)
        return made.id, list(keys.values())

    def _add_turn(self, turn: TurnLine, key: str, conversation: Row) -> None:
        columns = _columns(turn, schema.turns) | {
            "agent": conversation.agent,
            "conversation": conversation.id,
            "key": key,
            "config": self._config(conversation.agent, turn.config),
            "parent": self.ids.get(turn.parent_turn_id),
            "detailed": False,
        }
        if turn.status == "paused" and not (key == turn.turn_id and self.is_same_agent):
            columns |= {"status": "cancelled", "error": "It is a copy of a turn that waits for approval."}
        self.ids[turn.turn_id] = self.tx.insert(schema.turns, **columns)
        for digest in sorted(turn.digests()):
            if digest not in self.saved:
                contents.save(self.tx, {digest: self.archive.bodies[digest]})
                self.saved.add(digest)
            self.tx.add(schema.holds, turn=self.ids[turn.turn_id], digest=digest)

    def _add_calls(self, turn: TurnLine, keys: dict[str, str]) -> None:
        of = self.ids[turn.turn_id]
        for position, call in enumerate(turn.model_calls):
            tip = self.ids[call.history_turn_id] if call.history_turn_id in keys else None
            columns = _columns(call, schema.model_calls)
            for recalled in columns["recalled"] or ():
                recalled["turn_id"] = keys.get(recalled["turn_id"], recalled["turn_id"])
            self.tx.put(schema.model_calls, turn=of, position=position, history_tip=tip, **columns)
            asked = {index: part for index, part in enumerate(call.parts or ()) if isinstance(part, Call)}
            for run in call.tool_calls:
                names = {"call_id": asked[run.part].id, "name": asked[run.part].name}
                columns = _columns(run, schema.tool_calls) | names | {"attempt": 0 if run.ran else None}
                self.tx.put(schema.tool_calls, turn=of, model_call=position, **columns)

    def _remember(self, thread: Thread, conversation: Row) -> None:
        """Complete the turns a branch at a time, then put back what completing them has overwritten."""
        branches: list[list[TurnLine]] = []
        ending_in: dict[str | None, list[TurnLine]] = {}
        counts: dict[str | None, int] = {None: 0}
        positions: dict[str | None, int] = {None: 0}
        for turn in thread.remembered:
            key, before = turn.turn_id, turn.previous_turn_id
            if before not in ending_in:
                branches.append(ending_in.setdefault(before, []))
            ending_in[key] = ending_in.pop(before)
            ending_in[key].append(turn)
            counts[key] = counts[before] + (turn.user_message is not None) + (turn.answer is not None)
            positions[key] = max(positions[before], self.ids[key])
        for branch in branches:
            before = branch[0].previous_turn_id
            start = conversation._replace(tip=self.ids.get(before), message_count=counts[before])
            records = [TurnRecord(self.ids[t.turn_id], t.user_message, answer=t.answer) for t in branch]
            turns.remember(self.tx, start, records, None, None)
            for turn, record in zip(branch, records, strict=True):
                since = counts[turn.turn_id] + 1
                place = {"turn": record.id, "branch": records[0].id, "seq": record.seq, "since": since}
                for cut in turn.cuts or ():
                    self.tx.insert(schema.cuts, **place, **_columns(cut, schema.cuts))
        for turn in thread.remembered:
            self.tx.run(
                UPDATE_TURN,
                turn=self.ids[turn.turn_id],
                position=positions[turn.turn_id],
                detailed=any(call.notice or call.parts for call in turn.model_calls),
                finished_at=turn.finished_at,
                duration_ms=turn.duration_ms,
                stop_reason=turn.stop_reason,
            )

    def _config(self, agent: int, name: str) -> int:
        if (agent, name) not in self.configs:
            line = self.archive.configs[name]
            config = Config(
                line.model, Content.of(line.system_prompt), Content.of(dumps(line.tools)), line.settings
            )
            self.configs[agent, name] = agents.version_for(self.tx, agent, config)[0]
        return self.configs[agent, name]


def _sub_agent(tx: Transaction, name: str) -> int:
    if not (found := tx.scalars(_AGENT, name=name)):
        raise NotFound(
            f"The file has turns of the sub-agent {name!r}, which this database lacks. Nothing was changed. "
            "Build that agent here first."
        )
    return found[0]  # type: ignore[no-any-return]


def _columns(line: BaseModel, table: Table, *but: str) -> Json:
    """The fields that go into a row under their own names. Each is given, so one statement serves all."""
    names = {name for name in type(line).model_fields if name in table.c and name not in but}
    return dict.fromkeys(sorted(names)) | line.model_dump(include=names, exclude_none=True)
