"""Summaries for people: the agents of a database, and what they have spent."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, cast, func, select

from pixagent.errors import InvalidInput
from pixagent.store.columns import JsonText
from pixagent.store.database import Database
from pixagent.store.records import now
from pixagent.store.rows import Rows
from pixagent.store.schema import agents, configs, contents, conversations, model_calls, turns
from pixagent.store.transaction import Transaction
from pixagent.values import checked_id

MAX_DAYS = 36_500

_of_agent = conversations.c.agent == agents.c.id
_of_thread = conversations.c.id == turns.c.conversation
_AGENTS = (
    select(
        agents.c.name.label("agent"),
        configs.c.model,
        agents.c.version,
        cast(contents.c.text, JsonText).label("tools"),
        select(func.count()).where(_of_agent).scalar_subquery().label("conversations"),
        select(func.count()).where(turns.c.agent == agents.c.id).scalar_subquery().label("turns"),
        select(func.max(conversations.c.active_at)).where(_of_agent).scalar_subquery().label("last_activity"),
    )
    .join_from(agents, configs, (configs.c.agent == agents.c.id) & (configs.c.version == agents.c.version))
    .join(contents, contents.c.digest == configs.c.toolset)
    .order_by(agents.c.name)
)

_m = model_calls.c
GROUPS: dict[str, ColumnElement[Any]] = {
    "day": cast(func.date(_m.started_at), Text).label("day"),
    "agent": agents.c.name.label("agent"),
    "model": _m.model,
    "user": conversations.c.user_id,
    "conversation": conversations.c.key.label("conversation_id"),
}
_TOTALS = (
    func.count().label("requests"),
    *(
        func.coalesce(func.sum(count), 0).label(count.name)
        for count in (_m.input_tokens, _m.cached_tokens, _m.output_tokens)
    ),
    func.sum(_m.cost_usd).label("cost_usd"),
    (func.count(_m.stop_reason) - func.count(_m.cost_usd)).label("unpriced"),
)


class DailyUsage(Rows):
    """One row for each day with requests. `cost_usd` leaves out the `unpriced` ones."""


def overview(database: Database, agent: str | None = None) -> Rows:
    """Each agent with its model, the names of its tools and how much it has been used."""
    query = _AGENTS if agent is None else _AGENTS.where(agents.c.name == agent)
    found = database.read(lambda tx: tx.all(query))
    named = [row._replace(tools=[tool["name"] for tool in row.tools]) for row in found]
    return Rows(query.selected_columns.keys(), named)


def usage(
    database: Database, agent: str | None, days: int | None, user_id: str | None, by: Sequence[str]
) -> Rows:
    return Rows(*_totals(database, agent, days, user_id, by))


def daily_usage(database: Database, agent: str, days: int | None, user_id: str | None) -> DailyUsage:
    return DailyUsage(*_totals(database, agent, days, user_id, ["day"]))


def _totals(
    database: Database, agent: str | None, days: int | None, user_id: str | None, by: Sequence[str]
) -> tuple[list[str], list[Any]]:
    groups = [GROUPS[name] for name in dict.fromkeys(by)]
    query: Select[*tuple[Any, ...]] = select(*groups, *_TOTALS).select_from(model_calls)
    if {*by} - {"day", "model"}:
        query = (
            query.join(turns, turns.c.id == _m.turn).join(conversations, _of_thread).join(agents, _of_agent)
        )
    # Turns are picked by a subquery, so that their calls are read in the order in which they are stored.
    if agent is not None:
        chosen = select(turns.c.id).join(agents, agents.c.id == turns.c.agent).where(agents.c.name == agent)
        query = query.where(_m.turn.in_(chosen))
    if user_id is not None:
        is_theirs = conversations.c.user_id == checked_id("user_id", user_id)
        query = query.where(_m.turn.in_(select(turns.c.id).join(conversations, _of_thread).where(is_theirs)))
    if days is not None:
        if type(days) is not int or not 1 <= days <= MAX_DAYS:
            raise InvalidInput(f"days must be a whole number from 1 to {MAX_DAYS:,}, not {days!r}.")
        today = now().replace(hour=0, minute=0, second=0, microsecond=0)
        query = query.where(_m.started_at >= today - timedelta(days - 1))

    def run(tx: Transaction) -> list[Any]:
        with tx.dialect.read_only(tx):  # which also counts days in UTC
            return tx.all(query.group_by(*groups).order_by(*(group.nulls_last() for group in groups)))

    return list(query.selected_columns.keys()), database.read(run)
