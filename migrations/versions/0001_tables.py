"""The base tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    _turns()
    _windows()
    _search()
    _knowledge()


def _turns() -> None:
    op.create_table(
        "pixagent_base_agents",
        sa.Column("id", Id, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name", name="pixagent_base_agents_one_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pixagent_base_contents",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("text", sa.Text),
        sa.Column("data", sa.LargeBinary),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "pixagent_base_configs",
        sa.Column("id", Id, nullable=False),
        sa.Column("agent", Id, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created_at", Time, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("prompt", sa.Text, nullable=False),
        sa.Column("toolset", sa.Text, nullable=False),
        sa.Column("settings", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["agent"], ["pixagent_base_agents.id"]),
        sa.ForeignKeyConstraint(["prompt"], ["pixagent_base_contents.digest"]),
        sa.ForeignKeyConstraint(["toolset"], ["pixagent_base_contents.digest"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("agent", "fingerprint", name="pixagent_base_configs_one_agent_fingerprint"),
        sa.UniqueConstraint("agent", "version", name="pixagent_base_configs_one_agent_version"),
        sqlite_autoincrement=True,
    )
    op.create_index("pixagent_base_configs_by_prompt", "pixagent_base_configs", ["prompt"])
    op.create_index("pixagent_base_configs_by_toolset", "pixagent_base_configs", ["toolset"])
    op.create_table(
        "pixagent_base_conversations",
        sa.Column("id", Id, nullable=False),
        sa.Column("agent", Id, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("created_at", Time, nullable=False),
        sa.Column("active_at", Time, nullable=False),
        sa.Column("tip", Id),
        sa.Column("branch", Id),
        sa.Column("turn_count", sa.Integer, nullable=False),
        sa.Column("message_count", sa.Integer, nullable=False),
        sa.Column("untold", sa.Boolean, nullable=False),
        sa.Column("forked_from", Id),
        sa.Column("forked_at", Id),
        sa.Column("prompt", sa.Text),
        sa.Column("title", sa.Text),
        sa.Column("metadata", sa.Text),
        sa.ForeignKeyConstraint(["agent"], ["pixagent_base_agents.id"]),
        sa.ForeignKeyConstraint(["prompt"], ["pixagent_base_contents.digest"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("agent", "key", name="pixagent_base_conversations_one_agent_key"),
        sqlite_autoincrement=True,
    )
    _partial(
        "pixagent_base_conversations_by_prompt", "pixagent_base_conversations", "prompt", "prompt IS NOT NULL"
    )
    _partial(
        "pixagent_base_conversations_by_user_id",
        "pixagent_base_conversations",
        "user_id",
        "user_id IS NOT NULL",
    )
    op.create_table(
        "pixagent_base_leases",
        sa.Column("conversation", Id, nullable=False),
        sa.Column("token", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("ticket", sa.Integer, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("turn", Id),
        sa.ForeignKeyConstraint(["conversation"], ["pixagent_base_conversations.id"]),
        sa.PrimaryKeyConstraint("conversation", "token"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pixagent_base_spans",
        sa.Column("conversation", Id, nullable=False),
        sa.Column("branch", Id, autoincrement=False, nullable=False),
        sa.Column("last_seq", sa.Integer, nullable=False),
        sa.Column("reach", sa.Integer, nullable=False),
        sa.ForeignKeyConstraint(["conversation"], ["pixagent_base_conversations.id"]),
        sa.PrimaryKeyConstraint("conversation", "branch"),
        sqlite_with_rowid=False,
    )
    op.create_index("pixagent_base_spans_by_branch", "pixagent_base_spans", ["branch"])
    op.create_table(
        "pixagent_base_turns",
        sa.Column("id", Id, nullable=False),
        sa.Column("agent", Id, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("conversation", Id, nullable=False),
        sa.Column("config", Id, nullable=False),
        sa.Column("parent", Id),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("attempt", sa.BigInteger),
        sa.Column("prev", Id),
        sa.Column("branch", Id),
        sa.Column("seq", sa.Integer),
        sa.Column("position", Id),
        sa.Column("detailed", sa.Boolean, nullable=False),
        sa.Column("untold", sa.Boolean, nullable=False),
        sa.Column("started_at", Time, nullable=False),
        sa.Column("finished_at", Time),
        sa.Column("duration_ms", sa.Double),
        sa.Column("stop_reason", sa.Text),
        sa.Column("prompt", sa.Text),
        sa.Column("max_tokens", sa.Integer),
        sa.Column("n_latest", sa.Integer),
        sa.Column("model_kwargs", sa.Text),
        sa.Column("options", sa.Text),
        sa.Column("attachments", sa.Text),
        sa.Column("metadata", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("user_message", sa.Text),
        sa.Column("answer", sa.Text),
        sa.ForeignKeyConstraint(["agent"], ["pixagent_base_agents.id"]),
        sa.ForeignKeyConstraint(["config"], ["pixagent_base_configs.id"]),
        sa.ForeignKeyConstraint(["conversation"], ["pixagent_base_conversations.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("agent", "key", name="pixagent_base_turns_one_agent_key"),
        sqlite_autoincrement=True,
    )
    _partial("pixagent_base_turns_by_branch_seq", "pixagent_base_turns", "branch seq", "branch IS NOT NULL")
    op.create_index("pixagent_base_turns_by_conversation", "pixagent_base_turns", ["conversation"])
    _partial("pixagent_base_turns_by_parent", "pixagent_base_turns", "parent", "parent IS NOT NULL")
    _partial("pixagent_base_turns_paused", "pixagent_base_turns", "agent", "status = 'paused'")
    op.create_table(
        "pixagent_base_holds",
        sa.Column("turn", Id, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["digest"], ["pixagent_base_contents.digest"]),
        sa.ForeignKeyConstraint(["turn"], ["pixagent_base_turns.id"]),
        sa.PrimaryKeyConstraint("turn", "digest"),
        sqlite_with_rowid=False,
    )
    op.create_index("pixagent_base_holds_by_digest", "pixagent_base_holds", ["digest"])
    op.create_table(
        "pixagent_base_model_calls",
        sa.Column("turn", Id, nullable=False),
        sa.Column("position", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("actor", sa.Text),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("started_at", Time, nullable=False),
        sa.Column("latency_ms", sa.Double),
        sa.Column("first_token_ms", sa.Double),
        sa.Column("input_tokens", sa.Integer),
        sa.Column("output_tokens", sa.Integer),
        sa.Column("cached_tokens", sa.Integer),
        sa.Column("cache_write_tokens", sa.Integer),
        sa.Column("reasoning_tokens", sa.Integer),
        sa.Column("cost_usd", sa.Double),
        sa.Column("stop_reason", sa.Text),
        sa.Column("history_tip", Id),
        sa.Column("history_since", sa.Integer),
        sa.Column("options", sa.Text),
        sa.Column("recalled", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("notice", sa.Text),
        sa.Column("note", sa.Text),
        sa.Column("origin", sa.Text),
        sa.Column("parts", sa.Text),
        sa.Column("text", sa.Text),
        sa.ForeignKeyConstraint(["turn"], ["pixagent_base_turns.id"]),
        sa.PrimaryKeyConstraint("turn", "position"),
    )
    op.create_table(
        "pixagent_base_tool_calls",
        sa.Column("turn", Id, nullable=False),
        sa.Column("model_call", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("part", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("approved", sa.Boolean),
        sa.Column("attempt", sa.BigInteger),
        sa.Column("started_at", Time, nullable=False),
        sa.Column("duration_ms", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("told", sa.Text),
        sa.Column("output", sa.Text),
        sa.ForeignKeyConstraint(["turn"], ["pixagent_base_turns.id"]),
        sa.PrimaryKeyConstraint("turn", "model_call", "part"),
    )


def _windows() -> None:
    op.create_table(
        "pixagent_base_cuts",
        sa.Column("id", Id, primary_key=True),
        sa.Column("turn", Id, sa.ForeignKey("pixagent_base_turns.id"), nullable=False),
        sa.Column("branch", Id, nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("since", sa.Integer, nullable=False),
        sa.Column("message_count", sa.Integer, nullable=False),
        sa.Column("bounds", sa.Text, nullable=False),
        sa.Column("created_at", Time, nullable=False),
        sa.Column("summary", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("pixagent_base_cuts_by_turn", "pixagent_base_cuts", ["turn"])
    op.create_index("pixagent_base_cuts_by_branch_seq", "pixagent_base_cuts", ["branch", "seq"])


def _search() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE pixagent_base_terms"
            " USING fts5(terms, content='', detail=none, tokenize=ascii)"
        )
    else:
        op.execute("CREATE TABLE pixagent_base_terms (key bigint PRIMARY KEY, terms tsvector NOT NULL)")
        op.execute("CREATE INDEX pixagent_base_terms_by_terms ON pixagent_base_terms USING gin (terms)")
    _partial("pixagent_base_spans_rewound", "pixagent_base_spans", "branch", "last_seq < reach")
    op.create_table(
        "pixagent_base_spaces",
        sa.Column("id", Id, primary_key=True),
        sa.Column("corpus", sa.Text, nullable=False),
        sa.Column("embedder", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.UniqueConstraint("corpus", "embedder", name="pixagent_base_spaces_one_corpus_embedder"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pixagent_base_vectors",
        sa.Column("space", Id, sa.ForeignKey("pixagent_base_spaces.id"), primary_key=True),
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("vector", sa.LargeBinary().with_variant(sa.ARRAY(sa.REAL), "postgresql")),
    )
    op.create_index(
        "pixagent_base_vectors_by_space_version_key", "pixagent_base_vectors", ["space", "version", "key"]
    )


def _knowledge() -> None:
    op.create_table(
        "pixagent_base_collections",
        sa.Column("id", Id, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("chunk_count", sa.BigInteger, nullable=False),
        sa.Column("keys_used", sa.BigInteger, nullable=False),
        sa.Column("embedder", sa.Text),
        sa.Column("embedder_settings", sa.Text),
        sa.UniqueConstraint("name", name="pixagent_base_collections_one_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pixagent_base_documents",
        sa.Column("id", Id, primary_key=True),
        sa.Column("collection", Id, sa.ForeignKey("pixagent_base_collections.id"), nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("added_at", Time, nullable=False),
        sa.Column("mime_type", sa.Text),
        sa.Column("data", sa.LargeBinary),
        sa.UniqueConstraint("collection", "source", name="pixagent_base_documents_one_collection_source"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pixagent_base_chunks",
        sa.Column("key", Id, primary_key=True, autoincrement=False),
        sa.Column("document", Id, sa.ForeignKey("pixagent_base_documents.id"), nullable=False),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("page", sa.Integer),
        sa.Column("row", sa.Integer),
        sa.Column("heading", sa.Text),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("pixagent_base_chunks_by_document", "pixagent_base_chunks", ["document"])


def _partial(name: str, table: str, columns: str, condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns.split(), sqlite_where=where, postgresql_where=where)
