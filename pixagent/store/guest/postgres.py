"""A model's query on PostgreSQL, in a read-only transaction that is always rolled back.

The role that runs it usually owns our tables, so privileges cannot hide them. Instead the query is
declared as a cursor, which runs nothing but locks every relation it would read, through any view. Those
locks say whether it may run.
"""

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import psycopg

from pixagent.errors import ToolError
from pixagent.store.guest.guard import Answer, Guard

_TABLES = """
    SELECT c.relname, concat(
        CASE WHEN c.relkind IN ('v', 'm') THEN 'CREATE VIEW ' ELSE 'CREATE TABLE ' END, c.oid::regclass, ' (',
        concat_ws(', ',
            (SELECT string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
                    ' /* ' || col_description(c.oid, attnum) || ' */'), ', ' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
            (SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY contype DESC, conname)
                FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'f'))),
        ')', ' /* ' || obj_description(c.oid, 'pg_class') || ' */')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
        AND n.nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
        AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY NOT pg_table_is_visible(c.oid), n.nspname, c.relname"""

# The server's own relations that are not for everyone hold passwords, statistics and parts of long values.
_LOCKED = """
    SELECT c.relname, n.nspname ~ '^pg_'
        AND (c.relname ~ '^pg_stat' OR NOT has_any_column_privilege('public', c.oid, 'SELECT'))
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE l.pid = pg_backend_pid() AND c.relkind NOT IN ('i', 'I')"""

# Compiled functions that act outside the transaction, read files, or run SQL that they are given as text.
_UNSAFE_FUNCTIONS = """
    SELECT p.proname FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
    WHERE p.proname = ANY(%s::name[]) AND (l.lanname IN ('internal', 'c') OR p.proname ~ '^pg_')
        AND (p.provolatile = 'v' OR p.proname ~ '_to_xml|^(pg_stat|crosstab|connectby|xpath_table)')
        AND NOT 'internal'::regtype = ANY(p.proargtypes) AND p.prorettype <> 'trigger'::regtype
        AND p.proname !~ '^(random|clock_timestamp$|timeofday$|gen_random_uuid$|pg_sleep$|pg_\\w+_size$)'"""

_ENDING = re.compile(r";(?:[\s;]|--[^\n']*+|/\*[^*']*+\*/)*+$")
_NUMBERS = {psycopg.postgres.types[name].oid for name in ("bool", "int2", "int4", "int8", "float4", "float8")}


class PostgresGuard(Guard):
    language = "PostgreSQL"

    def tables(self) -> Iterator[tuple[str, str]]:
        yield from self.tx.connection.execute(_TABLES).fetchall()

    def ask(self, query: str) -> Answer:
        connection, query = self.tx.connection, _ENDING.sub("", query)
        with self.tx.dialect.read_only(self.tx):
            connection.execute(f"SET LOCAL statement_timeout = {math.ceil(self.limits.timeout * 1000)}")
            try:
                self._check_functions(query)
                with connection.cursor("pixagent_guest") as declared:
                    columns = declared.execute(query).description
                self._check_locks()
                with closing(connection.cursor().stream(self._bounded(query, columns))) as rows:
                    answer = self.within_limits([column.name for column in columns], rows)
                    deque(rows, maxlen=0)  # leaving early would cancel the transaction
                self._check_locks()  # for what the database's own functions read
            except psycopg.errors.QueryCanceled as error:
                raise self.too_slow() from error
            except psycopg.Error as error:
                if connection.closed:
                    raise
                raise ToolError(self._explanation(error)) from error
        return answer

    def _check_functions(self, query: str) -> None:
        """The planner already calls some functions, so this comes first, and goes by every word."""
        if re.search(r'u&"', query, re.IGNORECASE):
            raise ToolError('Write names plainly, without U&"...".')
        words = list(set(re.findall(r"[a-z_][a-z0-9_]*", query.lower())))
        if found := self.tx.connection.execute(_UNSAFE_FUNCTIONS, [words]).fetchone():
            raise ToolError(f"This tool only reads tables, so a query may not name the function {found[0]}.")

    def _check_locks(self) -> None:
        if any(is_private or self.hides(name) for name, is_private in self.tx.connection.execute(_LOCKED)):
            raise self.forbidden()

    def _bounded(self, query: str, columns: list[psycopg.Column]) -> str:
        """The query with its rows and values cut by the server, so that no huge one is sent."""
        if not columns:
            raise ToolError("The query selects no column.")
        names = [f"c{index}" for index in range(len(columns))]
        values = [
            name if column.type_code in _NUMBERS else f"left({name}::text, {self.limits.max_characters + 1})"
            for name, column in zip(names, columns, strict=True)
        ]
        return (
            f"SELECT {', '.join(values)} FROM ({query}\n) q ({', '.join(names)})"
            f" LIMIT {self.limits.max_rows + 1}"
        )

    def _explanation(self, error: Any) -> str:
        message = " ".join(filter(None, (error.diag.message_primary or str(error), error.diag.message_hint)))
        is_syntax = isinstance(error, psycopg.errors.SyntaxError)
        return f"{message[:1000]}{'. This tool takes one SELECT.' if is_syntax else ''}"
