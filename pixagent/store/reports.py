"""Summaries for people: the agents of a database, and what they have spent."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, cast, column, func, select, table

from pixagent.errors import InvalidInput
from pixagent.store.columns import JsonText, Time
from pixagent.store.database import Database
from pixagent.store.records import now
from pixagent.store.rows import Rows
from pixagent.store.schema import agents, configs, contents, conversations, turns
from pixagent.store.transaction import Transaction
from pixagent.values import checked_id

MAX_DAYS = 36_500

_of_agent = conversations.c.agent == agents.c.id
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

_timestamp = column("timestamp", Time)
GROUPS: dict[str, ColumnElement[Any]] = {
    "day": cast(func.date(_timestamp), Text).label("day"),
    "agent": column("agent"),
    "model": column("model"),
    "user": column("user_id"),
    "conversation": column("conversation_id"),
}
_TOTALS = (
    func.count().label("requests"),
    *(
        func.coalesce(func.sum(column(name)), 0).label(name)
        for name in ("input_tokens", "cached_tokens", "output_tokens")
    ),
    func.sum(column("cost_usd")).label("cost_usd"),
    (func.count(column("stop_reason")) - func.count(column("cost_usd"))).label("unpriced"),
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
    query: Select[*tuple[Any, ...]] = select(*groups, *_TOTALS).select_from(table("pixagent_model_calls"))
    if agent is not None:
        query = query.where(GROUPS["agent"] == agent)
    if user_id is not None:
        query = query.where(GROUPS["user"] == checked_id("user_id", user_id))
    if days is not None:
        if type(days) is not int or not 1 <= days <= MAX_DAYS:
            raise InvalidInput(f"days must be a whole number from 1 to {MAX_DAYS:,}, not {days!r}.")
        today = now().replace(hour=0, minute=0, second=0, microsecond=0)
        query = query.where(_timestamp >= today - timedelta(days - 1))

    def run(tx: Transaction) -> list[Any]:
        with tx.dialect.read_only(tx):  # which also counts days in UTC
            return tx.all(query.group_by(*groups).order_by(*(group.nulls_last() for group in groups)))

    return list(query.selected_columns.keys()), database.read(run)
