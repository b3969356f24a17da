"""Agents and the versions of their definitions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import bindparam, func, select, update

from pixagent.errors import InvalidInput, NotFound
from pixagent.messages import Json
from pixagent.store import contents, erasure, views
from pixagent.store.contents import Content, digest_of
from pixagent.store.database import Database
from pixagent.store.records import now
from pixagent.store.schema import agents, configs
from pixagent.store.transaction import Row, Transaction
from pixagent.values import dumps

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,49}")
_CURRENT = (
    select(configs)
    .join(agents)
    .where(agents.c.name == bindparam("name"), configs.c.version == agents.c.version)
)
_of_agent = configs.c.agent == bindparam("agent")
_SAME = select(configs.c.id, configs.c.version).where(
    _of_agent, configs.c.fingerprint == bindparam("fingerprint")
)
_LATEST = select(func.coalesce(func.max(configs.c.version), 0)).where(_of_agent)
_ADOPT = update(agents).where(agents.c.id == bindparam("agent"))
_NAMES = select(agents.c.name).order_by(agents.c.name)


@dataclass(frozen=True)
class Config:
    """One definition of an agent."""

    model: str
    prompt: Content
    toolset: Content
    settings: Json

    @cached_property
    def fingerprint(self) -> str:
        return digest_of(dumps([self.model, self.prompt.digest, self.toolset.digest, self.settings]))


class Registration(NamedTuple):
    agent: int
    config: int


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{name!r} cannot name an agent. Use up to 50 letters, digits, '_', '-' and '.', "
            "starting with a letter."
        )
    if name.lower().startswith("pixagent") or views.names_for(name)[0].startswith(("sqlite_", "pg_")):
        raise InvalidInput(
            f"{name!r} starts with a prefix that pixagent or the database reserves. Choose another."
        )
    return name


def current(tx: Transaction, name: str) -> Config | None:
    row = tx.first(_CURRENT, name=name)
    return row and config_of(tx, row)


def config_of(tx: Transaction, row: Row) -> Config:
    bodies = contents.load(tx, [row.prompt, row.toolset])
    prompt, toolset = (Content(bodies[digest], digest) for digest in (row.prompt, row.toolset))
    return Config(row.model, prompt, toolset, row.settings)


def require(tx: Transaction, name: str) -> Config:
    if (config := current(tx, name)) is None:
        known = ", ".join(tx.scalars(_NAMES.limit(20))) or "none"
        raise NotFound(f"There is no agent called {name!r} in this database. Its agents: {known}.")
    return config


def register(
    database: Database,
    name: str,
    config: Config,
    check: Callable[[Config], None],
    *,
    reset: bool,
    adopt: bool,
) -> Registration:
    """Store a definition, once `check` has accepted the current one. With `adopt` it becomes current."""
    row = database.read(lambda tx: tx.first(_CURRENT, name=name))
    if row and row.fingerprint == config.fingerprint and not reset:
        return Registration(row.agent, row.id)

    def store(tx: Transaction) -> Registration:
        tx.dialect.lock_schema(tx)
        row = tx.first(_CURRENT, name=name)
        agent = row.agent if row else _create(tx, name)
        if row and reset:
            erasure.reset(tx, agent)
        elif row:
            check(config_of(tx, row))
        config_id, version = version_for(tx, agent, config)
        if adopt or not row:
            tx.run(_ADOPT, agent=agent, version=version)
        return Registration(agent, config_id)

    return database.write(store)


def version_for(tx: Transaction, agent: int, config: Config) -> tuple[int, int]:
    """The id and version of a definition, which is added if it is new. Needs the schema lock."""
    if same := tx.first(_SAME, agent=agent, fingerprint=config.fingerprint):
        return same.id, same.version
    version = tx.scalars(_LATEST, agent=agent)[0] + 1
    contents.save(tx, {content.digest: content.text for content in (config.prompt, config.toolset)})
    config_id = tx.insert(
        configs,
        agent=agent,
        version=version,
        created_at=now(),
        fingerprint=config.fingerprint,
        model=config.model,
        prompt=config.prompt.digest,
        toolset=config.toolset.digest,
        settings=config.settings,
    )
    return config_id, version


def _create(tx: Transaction, name: str) -> int:
    if taken := tx.dialect.existing(tx, views.names_for(name)):
        twins = [other for other in tx.scalars(_NAMES) if views.prefix_of(other) == views.prefix_of(name)]
        owner = f"the agent {twins[0]!r}" if twins else "something that pixagent did not make"
        raise InvalidInput(
            f"The agent {name!r} needs the name {taken[0]}, which {owner} has. Choose another name."
        )
    views.create_for(tx, name)
    return tx.insert(agents, name=name, version=1)
