"""The views that users read (docs/tables.md). They are made again after every migration.

Each kind has one definition, `pixagent_base_KIND_rows`, with the columns that order it.
The view over all agents and each agent's own view are selections from that.
"""

from dataclasses import dataclass

from sqlalchemy import JSON, Boolean, Double, Integer, Text, select
from sqlalchemy.types import TypeEngine

from pixagent.store.columns import Clock, Time
from pixagent.store.dialect import Dialect
from pixagent.store.schema import agents
from pixagent.store.transaction import Transaction

_TYPES: dict[type[TypeEngine], str] = {  # type: ignore[type-arg]
    Time: "timestamp last_activity",
    JSON: "model_kwargs metadata arguments tool_output tools settings",
    Integer: "seq step version config_version max_tokens n_latest turn_count"
    " input_tokens output_tokens cached_tokens",
    Double: "cost_usd duration_ms",
    Boolean: "is_current",
}


@dataclass(frozen=True)
class Kind:
    name: str
    shared: str
    names: str
    order: str

    @property
    def rows(self) -> str:
        return f"pixagent_base_{self.name}_rows"

    @property
    def columns(self) -> dict[str, type[TypeEngine]]:  # type: ignore[type-arg]
        names = ["timestamp", *self.names.split()]
        return {
            name: next((kind for kind, have in _TYPES.items() if name in have.split()), Text)
            for name in names
        }


KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "memory",
            "pixagent_memory",
            "conversation_id user_id seq turn_id role content",
            "position conversation seq",
        ),
        Kind(
            "agent",
            "pixagent_turns",
            "turn_id conversation_id user_id parent_turn_id status user_message agent_response system_prompt"
            " model model_kwargs max_tokens n_latest config_version input_tokens output_tokens cached_tokens"
            " cost_usd duration_ms stop_reason error metadata",
            "turn",
        ),
        Kind(
            "tools",
            "pixagent_tools",
            "turn_id conversation_id user_id step call_id tool_name arguments tool_output status error"
            " duration_ms tool_prompt tool_answer",
            "turn model_call part",
        ),
        Kind("config", "pixagent_config", "version is_current model system_prompt tools settings", "version"),
    )
}
CONVERSATIONS = Kind(
    "conversations",
    "pixagent_conversations",
    "conversation_id user_id title metadata system_prompt forked_from forked_at turn_count last_activity",
    "conversation",
)
_OTHERS = ("pixagent_model_calls", "pixagent_summaries", "pixagent_chunks")
SHARED = (*(kind.shared for kind in KINDS.values()), CONVERSATIONS.shared, *_OTHERS)


def prefix_of(agent: str) -> str:
    return agent.lower().replace("-", "_").replace(".", "_")


def names_for(agent: str) -> list[str]:
    return [f"{prefix_of(agent)}_{kind}" for kind in KINDS]


def create_all(tx: Transaction) -> None:
    for name, query in _definitions(tx.dialect).items():
        _create(tx, name, query)
    for kind in (*KINDS.values(), CONVERSATIONS):
        _create(tx, kind.shared, f"SELECT agent, {', '.join(kind.columns)} FROM {kind.rows}")
    for agent in tx.scalars(select(agents.c.name)):
        create_for(tx, agent)


def create_for(tx: Transaction, agent: str) -> None:
    """An agent's name is only letters, digits, `_`, `-` and `.`, so it can stand in SQL."""
    for name, kind in zip(names_for(agent), KINDS.values(), strict=True):
        columns, order = ", ".join(kind.columns), ", ".join(kind.order.split())
        _create(tx, name, f"SELECT {columns} FROM {kind.rows} WHERE agent = '{agent}' ORDER BY {order}")


def _create(tx: Transaction, name: str, query: str) -> None:
    for statement in f"{tx.dialect.replace_view.format(name=name)} {query}".split(";\n"):
        tx.script(statement)


def _definitions(dialect: Dialect) -> dict[str, str]:
    json = dialect.json
    # The holder of a running turn may have died, with nobody there since to record it.
    unheld = f"""NOT EXISTS (SELECT 1 FROM pixagent_base_leases l WHERE l.conversation = t.conversation
        AND l.turn = t.id AND l.expires > {Clock().compile(dialect=dialect.compiler)})"""
    turns = """pixagent_base_turns t
        JOIN pixagent_base_conversations c ON c.id = t.conversation
        JOIN pixagent_base_agents a ON a.id = t.agent"""
    of_calls = "FROM pixagent_base_model_calls m WHERE m.turn = t.id"
    parent = "(SELECT p.key FROM pixagent_base_turns p WHERE p.id = t.parent)"

    def content(digest: str) -> str:
        return f"(SELECT x.text FROM pixagent_base_contents x WHERE x.digest = {digest})"

    return {
        KINDS["memory"].rows: """
            SELECT a.name AS agent, t.position, c.id AS conversation,
                CASE r.role WHEN 'user' THEN t.started_at ELSE t.finished_at END AS timestamp,
                c.key AS conversation_id, c.user_id, t.key AS turn_id, r.role,
                CASE WHEN r.role = 'user' OR t.user_message IS NULL THEN t.seq ELSE t.seq + 1 END AS seq,
                CASE r.role WHEN 'user' THEN t.user_message ELSE t.answer END AS content
            FROM pixagent_base_agents a
            JOIN pixagent_base_conversations c ON c.agent = a.id
            JOIN pixagent_base_spans s ON s.conversation = c.id
            JOIN pixagent_base_turns t ON t.branch = s.branch AND t.seq <= s.last_seq
            CROSS JOIN (SELECT 'user' AS role UNION ALL SELECT 'assistant') r
            WHERE CASE r.role WHEN 'user' THEN t.user_message IS NOT NULL ELSE t.answer IS NOT NULL END""",
        KINDS["agent"].rows: f"""
            SELECT a.name AS agent, t.id AS turn, t.started_at AS timestamp, t.key AS turn_id,
                c.key AS conversation_id, c.user_id, {parent} AS parent_turn_id,
                CASE WHEN t.status = 'running' AND {unheld} THEN 'interrupted' ELSE t.status END AS status,
                t.user_message, t.answer AS agent_response,
                {content("coalesce(t.prompt, k.prompt)")} AS system_prompt,
                coalesce((SELECT m.model {of_calls} ORDER BY m.position DESC LIMIT 1), k.model) AS model,
                {json("coalesce(t.model_kwargs, '{}')")} AS model_kwargs,
                t.max_tokens, t.n_latest, k.version AS config_version,
                (SELECT sum(m.input_tokens) {of_calls}) AS input_tokens,
                (SELECT sum(m.output_tokens) {of_calls}) AS output_tokens,
                (SELECT sum(m.cached_tokens) {of_calls}) AS cached_tokens,
                (SELECT CASE WHEN count(m.cost_usd) = count(coalesce(m.input_tokens, length(m.stop_reason)))
                    THEN sum(m.cost_usd) END {of_calls}) AS cost_usd,
                t.duration_ms, t.stop_reason, t.error, {json("t.metadata")} AS metadata
            FROM {turns} JOIN pixagent_base_configs k ON k.id = t.config""",
        KINDS["tools"].rows: f"""
            SELECT a.name AS agent, u.turn, u.model_call, u.part, u.started_at AS timestamp, t.key AS turn_id,
                c.key AS conversation_id, c.user_id, m.step, u.call_id, u.name AS tool_name,
                {dialect.json_field("m.parts", "u.part", "arguments")} AS arguments,
                {json("u.output")} AS tool_output,
                CASE WHEN u.status = 'running' AND {unheld} THEN 'unknown' ELSE u.status END AS status,
                u.error, u.duration_ms, t.user_message AS tool_prompt, t.answer AS tool_answer
            FROM {turns} JOIN pixagent_base_tool_calls u ON u.turn = t.id
            JOIN pixagent_base_model_calls m ON m.turn = u.turn AND m.position = u.model_call""",
        KINDS["config"].rows: f"""
            SELECT a.name AS agent, k.created_at AS timestamp, k.version, k.version = a.version AS is_current,
                k.model, {content("k.prompt")} AS system_prompt, {json(content("k.toolset"))} AS tools,
                {json("k.settings")} AS settings
            FROM pixagent_base_configs k JOIN pixagent_base_agents a ON a.id = k.agent""",
        "pixagent_model_calls": f"""
            SELECT a.name AS agent, m.started_at AS timestamp, t.key AS turn_id, c.key AS conversation_id,
                c.user_id, {parent} AS parent_turn_id,
                (SELECT o.name FROM pixagent_base_turns p JOIN pixagent_base_agents o ON o.id = p.agent
                    WHERE p.id = t.parent) AS parent_agent,
                m.position + 1 AS seq, m.step, m.purpose,
                coalesce(m.actor, a.name) AS acting_agent, m.model, m.input_tokens, m.output_tokens,
                m.cached_tokens, m.cache_write_tokens, m.reasoning_tokens, m.cost_usd, m.latency_ms,
                m.first_token_ms, m.stop_reason, m.error, m.history_since, m.note,
                {json("m.recalled")} AS recalled,
                coalesce(m.text, t.answer) AS reply
            FROM {turns} JOIN pixagent_base_model_calls m ON m.turn = t.id""",
        "pixagent_summaries": f"""
            SELECT a.name AS agent, u.created_at AS timestamp, c.key AS conversation_id, c.user_id,
                t.key AS last_turn_id, u.since - 1 AS last_seq, {content("u.summary")} AS summary
            FROM {turns} JOIN pixagent_base_cuts u ON u.turn = t.id WHERE u.summary IS NOT NULL""",
        "pixagent_chunks": """
            SELECT k.name AS knowledge, d.added_at AS timestamp, d.source, c.seq, c.page, c.row, c.heading,
                c.text AS content
            FROM pixagent_base_collections k JOIN pixagent_base_documents d ON d.collection = k.id
            JOIN pixagent_base_chunks c ON c.document = d.id""",
        CONVERSATIONS.rows: f"""
            SELECT a.name AS agent, c.id AS conversation,
                c.created_at AS timestamp, c.key AS conversation_id, c.user_id, c.title,
                {json("c.metadata")} AS metadata, {content("c.prompt")} AS system_prompt,
                (SELECT o.key FROM pixagent_base_conversations o WHERE o.id = c.forked_from) AS forked_from,
                (SELECT o.key FROM pixagent_base_turns o WHERE o.id = c.forked_at) AS forked_at,
                c.turn_count, c.active_at AS last_activity
            FROM pixagent_base_conversations c JOIN pixagent_base_agents a ON a.id = c.agent""",
    }
