"""Prompts, tool schemas and attachments, each stored once under a hash of itself."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from sqlalchemy import bindparam, delete, exists, select

from pixagent.messages import Json, Media, ToolSpec
from pixagent.store.columns import among
from pixagent.store.schema import configs, contents, conversations, holds
from pixagent.store.transaction import Transaction
from pixagent.values import dumps

Bodies: TypeAlias = dict[str, Any]
"""Texts and bytes by digest."""

_LOAD = select(contents).where(among(contents.c.digest, "digests"))
_HELD = select(holds.c.digest).where(holds.c.turn == bindparam("turn"))
_USES = (holds.c.digest, configs.c.prompt, configs.c.toolset, conversations.c.prompt)
_LOCK = (
    select(contents.c.digest)
    .where(among(contents.c.digest, "digests"))
    .order_by(contents.c.digest)
    .with_for_update(key_share=True)
)
_SWEEP = delete(contents).where(
    among(contents.c.digest, "digests"), *(~exists().where(use == contents.c.digest) for use in _USES)
)


def digest_of(body: str | bytes) -> str:
    data, kind = (body.encode(), b"text") if isinstance(body, str) else (body, b"bytes")
    return base64.b32encode(hashlib.blake2b(data, digest_size=15, person=kind).digest()).decode().lower()


@dataclass(frozen=True, slots=True)
class Content:
    """A text with its digest, which is worked out once."""

    text: str
    digest: str

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(text, digest_of(text))

    @classmethod
    def of_tools(cls, tools: Iterable[ToolSpec]) -> Self:
        listed = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools]
        return cls.of(dumps(listed))

    def into(self, bodies: Bodies) -> str:
        bodies[self.digest] = self.text
        return self.digest


def tools_from(text: str) -> tuple[ToolSpec, ...]:
    return tuple(ToolSpec(**tool) for tool in json.loads(text))


def refer_to(media: Sequence[Media], bodies: Bodies) -> list[Json]:
    """Attachments as JSON. Their bytes go into `bodies`."""
    references = []
    for item in media:
        digest = None if item.data is None else digest_of(item.data)
        if digest:
            bodies[digest] = item.data
        fields = {"mime_type": item.mime_type, "digest": digest, "url": item.url, "name": item.name}
        references.append({name: value for name, value in fields.items() if value})
    return references


def media_from(references: Iterable[Json], bodies: Mapping[str, Any]) -> tuple[Media, ...]:
    return tuple(
        Media(item["mime_type"], bodies.get(item.get("digest", "")), item.get("url"), item.get("name"))
        for item in references
    )


def save(tx: Transaction, bodies: Bodies, turn: int | None = None) -> None:
    for digest, body in sorted(bodies.items()):
        tx.add(contents, digest=digest, **{"text" if isinstance(body, str) else "data": body})
        if turn is not None:
            tx.add(holds, turn=turn, digest=digest)


def load(tx: Transaction, digests: Iterable[str | None]) -> Bodies:
    wanted = set(filter(None, digests))
    rows = tx.all(_LOAD, digests=wanted) if wanted else ()
    return {row.digest: row.data if row.text is None else row.text for row in rows}


def held_by(tx: Transaction, turn: int) -> Bodies:
    return load(tx, tx.scalars(_HELD, turn=turn))


def sweep(tx: Transaction, digests: Iterable[str | None]) -> int:
    """Delete those of the contents that nothing uses any more."""
    wanted = set(filter(None, digests))
    tx.all(_LOCK, digests=wanted)  # or two that give up the same content would each see the other's use
    return tx.run(_SWEEP, digests=wanted)
