"""A large database, quickly: 1,000 real turns, which SQL then copies under new ids, keyword index and all.

A conversation has 20 turns and a user 100. One turn in five calls a tool.
"""

from sqlalchemy import Column, Connection, Table, func, insert, literal, select

from benchmarks.harness import require
from benchmarks.peers.contenders import order_status
from benchmarks.scale.sites import Site, agent_in, ask, engine_for, prompt
from pixagent import Agent
from pixagent.store import schema
from pixagent.store.columns import Id
from pixagent.store.index import LINE_BITS
from pixagent.store.schema import TERMS_TABLE as TERMS

TURNS_OF_A_USER = 100
_SEED_TURNS = 1_000
_COPIED = (schema.conversations, schema.turns, schema.spans, schema.model_calls, schema.tool_calls)


def filled(site: Site, messages: int) -> tuple[Agent, str]:
    """The agent "support" and its database's URL. Cases share it, and only the first waits for it."""
    db = site.database(f"large_{messages}")
    agent = agent_in(db, tools=[order_status])
    if not agent.conversations(limit=1):
        _seed(agent)
        copies = range(1, messages // (2 * _SEED_TURNS))
        with engine_for(db).execution_options(isolation_level="SERIALIZABLE").begin() as connection:
            _copy_rows(connection, copies, site.is_postgres)
            (_copy_gin if site.is_postgres else _copy_fts)(connection, copies)
        # What the server would have done by itself, had the rows come slowly.
        for statement in ("VACUUM ANALYZE", "CHECKPOINT") if site.is_postgres else ():
            ask(db, statement)
        require(agent.memory.count() == messages, "The copies are not all in memory.")
        last = agent.conversation(f"thread-0.{copies[-1]}")
        require(agent.search(last.messages()["content"][0], last.id), "The copies are not indexed.")
    return agent, db


def _seed(agent: Agent) -> None:
    for number in range(_SEED_TURNS):
        call = agent.tool_call if number // 50 % 5 == 0 else agent.chat
        call(prompt(), conversation_id=f"thread-{number % 50}", user_id=f"user-{number % 10}")


def _copy_rows(connection: Connection, copies: range, is_postgres: bool) -> None:
    def moved(column: Column, copy: int) -> object:
        if column is schema.turns.c.key:  # ids grow with time, as those that pixagent makes do
            return f"z{copy:06}." + column
        if column.name in ("key", "user_id"):
            return column + f".{copy}"
        owners = {key.column.table for key in column.foreign_keys}
        is_id = owners <= set(_COPIED) and (owners or column.type is Id)
        return column + literal(copy * _SEED_TURNS) if is_id else column

    def copy_of(table: Table, copy: int) -> object:
        rows = select(*(moved(column, copy) for column in table.c))
        return insert(table).from_select(table.c, rows.where(table.c[0] <= _SEED_TURNS))

    if is_postgres:  # or it checks each foreign key of each row
        connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
    for copy in copies:
        for table in _COPIED:
            connection.execute(copy_of(table, copy))
    for table in (schema.conversations, schema.turns) if is_postgres else ():
        sequence = func.pg_get_serial_sequence(table.name, "id")
        connection.execute(select(func.setval(sequence, func.max(table.c.id))))


def _copy_fts(connection: Connection, copies: range) -> None:
    run = connection.exec_driver_sql
    run(f"CREATE VIRTUAL TABLE temp.words USING fts5vocab(main, {TERMS}, instance)")
    run("CREATE TEMP TABLE seed AS SELECT doc AS key, group_concat(term, ' ') AS terms FROM words GROUP BY 1")
    for copy in copies:
        run(f"INSERT INTO {TERMS} (rowid, terms) SELECT key + {_key_shift(copy)}, terms FROM seed")


def _copy_gin(connection: Connection, copies: range) -> None:
    run = connection.exec_driver_sql
    gin = f"tablename = '{TERMS}' AND indexdef ~ 'USING gin'"
    name, definition = run(f"SELECT indexname, indexdef FROM pg_indexes WHERE {gin}").one()
    run(f"DROP INDEX {name}")  # it is built far faster than it is added to
    run(f"CREATE TEMP TABLE seed AS SELECT * FROM {TERMS}")
    for copy in copies:
        run(f"INSERT INTO {TERMS} SELECT key + {_key_shift(copy)}, terms FROM seed")
    run(definition)


def _key_shift(copy: int) -> int:
    return copy * _SEED_TURNS << LINE_BITS
