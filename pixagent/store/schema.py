"""The base tables, which all agents share. Users read the views of views.py instead.

History is a tree of completed turns, linked by `prev`, and a conversation points at its `tip`. A fork
or a rewind moves a pointer and copies nothing. `spans` lists each conversation's path through the tree
as a few ranges, so that a view can show it without walking.

Large values come last in a row, because SQLite reads through them to reach later columns. Some
indexes are in partial_indexes.py.
"""

from typing import Any

from sqlalchemy import (
    ARRAY,
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from pixagent.store.columns import Id, JsonText, Time

REVISION = "0001"
VERSION_TABLE = "pixagent_alembic_version"
# The keyword index, which is FTS5 on SQLite and a GIN-indexed tsvector on PostgreSQL (index.py).
TERMS_TABLE = "pixagent_base_terms"
OPEN_END = 2**31 - 1

metadata = MetaData(
    naming_convention={
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
        "uq": "%(table_name)s_one_%(column_0_N_name)s",
    }
)


def _entity(name: str, *items: Any) -> Table:
    """A table whose ids are never used twice, so that a stale id cannot reach another's row."""
    key = Column("id", Id, primary_key=True)
    return Table(f"pixagent_base_{name}", metadata, key, *items, sqlite_autoincrement=True)


def _owner(name: str, table: Table, **options: Any) -> Column[int]:
    return Column(name, Id, ForeignKey(table.c.id), nullable=False, **options)


agents = _entity(
    "agents",
    Column("name", Text, nullable=False, unique=True),
    Column("version", Integer, nullable=False),
)

# Prompts, tool schemas and attachments, each stored once under a hash of itself.
contents = Table(
    "pixagent_base_contents",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("text", Text),
    Column("data", LargeBinary),
)

configs = _entity(
    "configs",
    _owner("agent", agents),
    Column("version", Integer, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("prompt", Text, ForeignKey(contents.c.digest), nullable=False, index=True),
    Column("toolset", Text, ForeignKey(contents.c.digest), nullable=False, index=True),
    Column("settings", JsonText, nullable=False),
    UniqueConstraint("agent", "version"),
    UniqueConstraint("agent", "fingerprint"),
)

conversations = _entity(
    "conversations",
    _owner("agent", agents),
    Column("key", Text, nullable=False),
    Column("user_id", Text),
    Column("created_at", Time, nullable=False),
    Column("active_at", Time, nullable=False),
    Column("tip", Id),
    Column("branch", Id),  # the one its next turn extends; null if that starts a new one
    Column("turn_count", Integer, nullable=False),
    Column("message_count", Integer, nullable=False),
    Column("untold", Boolean, nullable=False),  # a rolled-back turn may have run tools
    Column("forked_from", Id),
    Column("forked_at", Id),
    Column("prompt", Text, ForeignKey(contents.c.digest)),
    Column("title", Text),
    Column("metadata", JsonText),
    UniqueConstraint("agent", "key"),
)

turns = _entity(
    "turns",
    _owner("agent", agents),
    Column("key", Text, nullable=False),
    _owner("conversation", conversations, index=True),
    _owner("config", configs),
    Column("parent", Id),  # the turn that called this one as a sub-agent
    Column("status", Text, nullable=False),
    Column("attempt", BigInteger),  # the token of the lease it last ran under
    Column("prev", Id),
    Column("branch", Id),  # the first turn of its unbroken line of turns
    Column("seq", Integer),  # of its first message
    Column("position", Id),  # orders commits across conversations
    Column("detailed", Boolean, nullable=False),  # history needs its calls, not only its two texts
    Column("untold", Boolean, nullable=False),  # rolled back, and no later turn has been told of its tools
    Column("started_at", Time, nullable=False),
    Column("finished_at", Time),
    Column("duration_ms", Double),
    Column("stop_reason", Text),
    Column("prompt", Text),  # null if it is the config's
    Column("max_tokens", Integer),
    Column("n_latest", Integer),
    Column("model_kwargs", JsonText),
    Column("options", JsonText),  # what else it takes to resume it
    Column("attachments", JsonText),
    Column("metadata", JsonText),
    Column("error", Text),
    Column("user_message", Text),
    Column("answer", Text),
    UniqueConstraint("agent", "key"),
)

spans = Table(
    "pixagent_base_spans",
    metadata,
    _owner("conversation", conversations, primary_key=True),
    Column("branch", Id, primary_key=True, autoincrement=False, index=True),
    Column("last_seq", Integer, nullable=False),  # how much of the branch is in its memory now
    Column("reach", Integer, nullable=False),  # and how much ever was, before any rewind
    sqlite_with_rowid=False,
)

# Where a bounded window starts: after the turn at `branch` and `seq`, on every path through it.
cuts = _entity(
    "cuts",
    _owner("turn", turns, index=True),
    Column("branch", Id, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("since", Integer, nullable=False),  # the first message that stays
    Column("message_count", Integer, nullable=False),  # when it was made; a rewind to before undoes it
    Column("bounds", Text, nullable=False),  # the settings that it holds for
    Column("created_at", Time, nullable=False),
    Column("summary", Text),  # of all that came before; `turn` holds this digest
)
Index(None, cuts.c.branch, cuts.c.seq)

# The queue for each conversation. The lowest ticket holds it.
leases = Table(
    "pixagent_base_leases",
    metadata,
    _owner("conversation", conversations, primary_key=True),
    Column("token", BigInteger, primary_key=True, autoincrement=False),
    Column("ticket", Integer, nullable=False),
    Column("holder", Text, nullable=False),
    Column("expires", Double, nullable=False),
    Column("turn", Id),
    sqlite_with_rowid=False,
)

model_calls = Table(
    "pixagent_base_model_calls",
    metadata,
    _owner("turn", turns, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("step", Integer, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("actor", Text),  # the agent that had taken over the turn, if any
    Column("model", Text, nullable=False),
    Column("started_at", Time, nullable=False),
    Column("latency_ms", Double),
    Column("first_token_ms", Double),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("cached_tokens", Integer),
    Column("cache_write_tokens", Integer),
    Column("reasoning_tokens", Integer),
    Column("cost_usd", Double),
    Column("stop_reason", Text),
    Column("history_tip", Id),
    Column("history_since", Integer),
    Column("options", JsonText),  # how the request differed from the turn's plain one
    Column("recalled", JsonText),
    Column("error", Text),
    Column("notice", Text),
    Column("note", Text),
    Column("origin", Text),
    Column("parts", JsonText),  # the reply around its text; null if the text is all of it
    Column("text", Text),  # null if it is the turn's answer
)

# A call's arguments stay in the reply that made it: `part` is its index in `model_calls.parts`.
tool_calls = Table(
    "pixagent_base_tool_calls",
    metadata,
    _owner("turn", turns, primary_key=True),
    Column("model_call", Integer, primary_key=True, autoincrement=False),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("call_id", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("approved", Boolean),
    Column("attempt", BigInteger),  # the token of the lease it last started under; null if it never did
    Column("started_at", Time, nullable=False),
    Column("duration_ms", Double),
    Column("error", Text),
    Column("told", JsonText),  # what the model was told, unless that is just the output
    Column("output", JsonText),
)

# Which contents a turn needs, so that erasure can tell what nobody needs any more.
holds = Table(
    "pixagent_base_holds",
    metadata,
    _owner("turn", turns, primary_key=True),
    Column("digest", Text, ForeignKey(contents.c.digest), primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# The vectors that one embedder gives for one agent's memory or one Knowledge.
spaces = _entity(
    "spaces",
    Column("corpus", Text, nullable=False),
    Column("embedder", Text, nullable=False),
    Column("version", Integer, nullable=False),  # counts the batches stored
    UniqueConstraint("corpus", "embedder"),
)

vectors = Table(
    "pixagent_base_vectors",
    metadata,
    _owner("space", spaces, primary_key=True),
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("version", Integer, nullable=False),  # the batch that it came in; 0 while it waits for one
    Column("vector", LargeBinary().with_variant(ARRAY(REAL), "postgresql")),
)
Index(None, vectors.c.space, vectors.c.version, vectors.c.key)

# One for each Knowledge.
collections = _entity(
    "collections",
    Column("name", Text, nullable=False, unique=True),
    Column("chunk_count", BigInteger, nullable=False),
    Column("keys_used", BigInteger, nullable=False),
    Column("embedder", Text),
    Column("embedder_settings", JsonText),
)

documents = _entity(
    "documents",
    _owner("collection", collections),
    Column("source", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("added_at", Time, nullable=False),
    Column("mime_type", Text),
    Column("data", LargeBinary),  # the original, if it is an image, a recording or a video
    UniqueConstraint("collection", "source"),
)

chunks = Table(
    "pixagent_base_chunks",
    metadata,
    Column("key", Id, primary_key=True, autoincrement=False),
    _owner("document", documents, index=True),
    Column("seq", Integer, nullable=False),
    Column("page", Integer),
    Column("row", Integer),
    Column("heading", Text),
    Column("text", Text, nullable=False),
)


def is_declared(name: str | None, kind: str, _: object) -> bool:
    """Alembic's `include_name`. It leaves out what `metadata` cannot describe, and others' tables."""
    if kind == "table":
        return (name or "").startswith("pixagent_base_") and not (name or "").startswith(TERMS_TABLE)
    return not (name or "").startswith(f"{vectors.name}_near_")
