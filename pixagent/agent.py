"""The front door."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from datetime import datetime, timedelta
from typing import Any, ClassVar, Literal, Self, Unpack

from pixagent.calls import Calls
from pixagent.conversation import Conversation
from pixagent.errors import InvalidInput, PendingCall
from pixagent.events import RunResult
from pixagent.media import Attachment
from pixagent.models import Model, registry
from pixagent.models.embedders import EmbedderSpec, Reranker, embedder_for, reranker_for, restore_embedder
from pixagent.redaction import without_redacted
from pixagent.runtime import drivers
from pixagent.runtime.batch import BatchOptions, Outcome, Prompt, run_batch
from pixagent.runtime.definition import Definition, Settings
from pixagent.runtime.delegation import Handoff, SubAgent, check_team
from pixagent.runtime.explaining import StoredTurn
from pixagent.runtime.hooks import AgentHooks, checked_hooks
from pixagent.runtime.job import Job, Mode, job_for
from pixagent.runtime.output import output_for
from pixagent.runtime.replaying import Replay, ReplayOptions, replay
from pixagent.runtime.resuming import CallIds, Decision, resume
from pixagent.runtime.toolset import Toolset
from pixagent.search.finder import Hits
from pixagent.store import agents, erasure, leases, reports, teams, views
from pixagent.store.agents import Config
from pixagent.store.contents import Content
from pixagent.store.erasure import Erased
from pixagent.store.location import Location, connect
from pixagent.store.memory import Filter, Hit
from pixagent.store.read import Table, table_of
from pixagent.store.reports import DailyUsage
from pixagent.store.rows import Rows
from pixagent.threads import in_thread
from pixagent.tools.tool import Tool
from pixagent.values import checked_id, checked_text


class _Default(int):
    """A number that can be told from the same one given by the caller."""


_TEN = _Default(10)


class Agent(Calls):
    """A name in a SQL database, with a model, a prompt and tools.

    It holds no conversation state, so one instance serves any number of threads, tasks and processes.
    A subclass may declare `name`, `system_prompt` and `@tool` methods.

    Args:
        name: Up to 50 letters, digits, `_`, `-` and `.`. Its views are `NAME_memory` and so on.
        model: "provider/model-id" or a `Model`. Defaults to the stored one, else to the preset's.
        n_latest_messages: How many memory rows the model sees. None is all.
        tools: Functions, sync or async, and `Tool` objects.
        reset: Delete this agent's data first.
        chat_kwargs: Provider settings for `chat`.
        tool_kwargs: Provider settings for the other calls.
        db: A URL, path or `Engine`. Defaults to `PIXAGENT_DB`, else to `.pixagent/agents.db`.
        evolve: Accept another model or other tools than the stored ones, and keep the history.
        description: What other agents are told about this one.
        output_cls: The type of `run`'s output.
        terminate_on_text: If false, only a `@tool(end=True)` ends a run.
        planning_interval: Plan at the start, and again every so many steps.
        handoffs: Agents that may take over a turn.
        fallback_models: Who answers, in order, when the model's provider is down.
        reflection_rounds: How often a draft may be reviewed and sent back.
        critic: Who reviews. Defaults to this agent.
        parallel_tools: Run a reply's calls on threads in sync runs. Async runs always overlap them.
        on_tool_error: "report" tells the model an exception's type; "raise" fails the turn.
        max_tool_output: How many characters of a tool's result the model sees.
        max_retries: How often a request that failed in passing is sent again.
        output_retries: How often an invalid typed answer is sent back.
        max_total_tokens: Stop a run that has used this many, sub-agents included.
        max_cost_usd: Stop a run that has cost this much, sub-agents included.
        embedder: Makes search hybrid: "local", "provider/model-id", a function or an `Embedder`.
        reranker: Orders a search's candidates: "local", or a function of the query and texts.
        recall: How many relevant older messages the model is shown with each turn.
        recall_scope: Whether they come from this "conversation" or from all of its "user".
        max_context_tokens: Bounds the context that a turn starts with. It lifts the default of
            `n_latest_messages`.
        compact: Replace what falls out of the window with a rolling summary.
        wait_timeout: How many seconds a turn waits for its conversation.
    """

    name: str
    system_prompt: str = "You are a helpful assistant."
    description: str | None = None
    default_model: ClassVar[str | None] = None
    """A preset's "provider/model-id". A preset also takes bare ids of that provider."""

    def __init__(
        self,
        name: str | None = None,
        system_prompt: str | None = None,
        model: Model | str | None = None,
        n_latest_messages: int | None = _TEN,
        tools: Iterable[Callable[..., Any]] | None = None,
        reset: bool = False,
        chat_kwargs: Mapping[str, Any] | None = None,
        tool_kwargs: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        *,
        db: Location = None,
        evolve: bool = False,
        description: str | None = None,
        output_cls: Any = None,
        max_steps: int = 20,
        terminate_on_text: bool = True,
        planning_interval: int = 0,
        hooks: AgentHooks | None = None,
        handoffs: Iterable["Agent"] = (),
        max_handoffs: int = 5,
        fallback_models: Iterable[Model | str] = (),
        reflection_rounds: int | None = None,
        critic: "Agent | None" = None,
        parallel_tools: bool = False,
        on_tool_error: Literal["report", "raise"] = "report",
        max_tool_output: int = 50_000,
        max_retries: int = 2,
        output_retries: int = 2,
        max_total_tokens: int | None = None,
        max_cost_usd: float | None = None,
        embedder: EmbedderSpec | None = None,
        reranker: Reranker | str | None = None,
        recall: int = 0,
        recall_scope: Literal["conversation", "user"] = "conversation",
        max_context_tokens: int | None = None,
        compact: bool = False,
        wait_timeout: float = 120,
        _loaded: Config | None = None,
    ) -> None:
        self.name = agents.check_name(getattr(self, "name", None) if name is None else name)
        self.system_prompt = checked_text(
            "system_prompt", self.system_prompt if system_prompt is None else system_prompt
        )
        self.description = description or self.description
        if n_latest_messages is _TEN:
            n_latest_messages = None if max_context_tokens else int(_TEN)
        settings = Settings.checked(
            n_latest_messages=n_latest_messages,
            chat_kwargs=chat_kwargs or {},
            tool_kwargs=tool_kwargs or {},
            max_tokens=max_tokens,
            description=self.description,
            max_steps=max_steps,
            terminate_on_text=terminate_on_text,
            planning_interval=planning_interval,
            reflection_rounds=int(critic is not None) if reflection_rounds is None else reflection_rounds,
            max_handoffs=max_handoffs,
            parallel_tools=parallel_tools,
            on_tool_error=on_tool_error,
            max_tool_output=max_tool_output,
            max_retries=max_retries,
            output_retries=output_retries,
            max_total_tokens=max_total_tokens,
            max_cost_usd=max_cost_usd,
            recall=recall,
            recall_scope=recall_scope,
            max_context_tokens=max_context_tokens,
            compact=compact,
            wait_timeout=wait_timeout,
        )
        if output_cls is not None:
            output_for(output_cls)
        transfers = [other._handoff() for other in _agents("handoffs", handoffs or ())]
        toolset = Toolset(self._declared_tools()).plus(tools or ()).plus(transfers)
        self._database = connect(db)
        self._definition: Definition = Definition(
            agent=self,
            name=self.name,
            database=self._database,
            prompt=Content.of(self.system_prompt),
            model=self._stored_or_default_model() if model is None else registry.resolve(model, self._preset),
            fallback_models=[
                registry.resolve(other, self._preset, is_fallback=True) for other in fallback_models
            ],
            toolset=toolset,
            absent_tools=_loaded.toolset
            if _loaded and tools is None and not self._declared_tools()
            else None,
            settings=settings,
            output_cls=output_cls,
            hooks=checked_hooks(hooks),
            critic=_agents("critic", [critic])[0]._definition if critic else None,
            embedder=None if embedder is None else embedder_for(embedder),
            reranker=None if reranker is None else reranker_for(reranker),
        )
        check_team(self._definition, toolset)
        self._definition.register(evolve=evolve, reset=reset, adopt=_loaded is None or evolve)
        leases.recover(self._database)

    @classmethod
    def load(
        cls, name: str, db: Location = None, tools: Iterable[Callable[..., Any]] | None = None, **changes: Any
    ) -> Self:
        """Open a stored agent as it was last defined. Without its tools it can still chat.

        Code is not stored: give hooks, handoffs, `output_cls` or a model object as further keywords.
        """
        database = connect(db, create=False)
        config = database.read(lambda tx: agents.require(tx, name))
        stored = {
            key: without_redacted(value)
            for key, value in config.settings.items()
            if key in Settings.model_fields
        }
        stored["system_prompt"] = config.prompt.text
        stored["fallback_models"] = [registry.restore(*model) for model in config.settings["fallback_models"]]
        stored["embedder"] = config.settings["embedder"] and restore_embedder(*config.settings["embedder"])
        agent = cls.__new__(cls)
        Agent.__init__(agent, name, **stored | changes, tools=tools, db=database, _loaded=config)
        return agent

    @property
    def model(self) -> Model:
        """The model that answers, unless a fallback must."""
        return self._definition.model

    @property
    def tools(self) -> list[Tool[..., Any]]:
        """Its tools, with those for sub-agents and handoffs."""
        return list(self._definition.toolset.tools.values())

    # Batches

    def map(
        self,
        prompts: Iterable[Prompt],
        concurrency: int = 16,
        job_id: str | None = None,
        executor: Executor | None = None,
        **options: Unpack[BatchOptions],
    ) -> list[Outcome]:
        """`run` each prompt, and give its result or its error, in order.

        With a `job_id`, running it again does only what is unfinished. With an `executor`, its workers take
        the turns.
        """
        return drivers.run(run_batch(self._definition, prompts, concurrency, job_id, executor, options))

    async def a_map(
        self,
        prompts: Iterable[Prompt],
        concurrency: int = 16,
        job_id: str | None = None,
        executor: Executor | None = None,
        **options: Unpack[BatchOptions],
    ) -> list[Outcome]:
        """`map`, for async code."""
        return await drivers.a_run(
            run_batch(self._definition, prompts, concurrency, job_id, executor, options)
        )

    # Tables

    @property
    def memory(self) -> Table:
        """One row for each user message and final answer."""
        return table_of(self._database, self.name, views.KINDS["memory"])

    @property
    def agent(self) -> Table:
        """One row for each turn, failed ones too."""
        return table_of(self._database, self.name, views.KINDS["agent"])

    @property
    def tools_table(self) -> Table:
        """One row for each tool call."""
        return table_of(self._database, self.name, views.KINDS["tools"])

    def usage(self, days: int | None = 30, user_id: str | None = None) -> DailyUsage:
        """Tokens and cost for each UTC day, which a notebook draws as a chart. None is all days."""
        return reports.daily_usage(self._database, self.name, days, user_id)

    # Conversations

    def conversation(self, conversation_id: str = "default", user_id: str | None = None) -> Conversation:
        """A handle on one thread, which need not exist yet."""
        return Conversation(self._definition, conversation_id, user_id)

    def conversations(self, user_id: str | None = None, limit: int | None = None, offset: int = 0) -> Rows:
        """The threads of one user or of all, the most recently active first."""
        table = table_of(self._database, self.name, views.CONVERSATIONS)
        if user_id is not None:
            table = table.where(table.user_id == checked_id("user_id", user_id))
        return table.order_by("last_activity", asc=False).limit(limit, offset).collect()

    def search(
        self,
        query: str,
        conversation_id: str | None = None,
        user_id: str | None = None,
        k: int = 10,
        *,
        include_tools: bool = False,
    ) -> Hits[Hit]:
        """The `k` messages that bear most on any text, from one thread, one user or all of memory."""
        return self._definition.search.find(query, k, Filter(conversation_id, user_id, include_tools))

    async def a_search(self, query: str, *filters: Any, **options: Any) -> Hits[Hit]:
        """`search`, for async code."""
        return await in_thread(lambda: self.search(query, *filters, **options))

    def forget(self, user_id: str) -> Erased:
        """Delete all of a user's threads. On SQLite the file is then rewritten, so that no trace is left."""
        agent, user_id = self._definition.registration.agent, checked_id("user_id", user_id)
        erased = erasure.erase_chosen(self._database, lambda tx: erasure.of_user(tx, agent, user_id))
        self._database.purge()
        return erased

    def prune(self, older_than: timedelta | datetime) -> Erased:
        """Delete the threads that have been idle for that long, or since that moment."""
        agent, before = self._definition.registration.agent, erasure.cutoff(older_than)
        leases.recover(self._database)
        return erasure.erase_chosen(self._database, lambda tx: erasure.idle_since(tx, agent, before))

    # Stored turns. `extras` are the `output_cls`, `extra_tools` or secret `model_kwargs` of the first call.

    def turn(self, turn_id: str) -> StoredTurn:
        """A stored turn, which can rebuild each request that it made."""
        return StoredTurn(self._definition, turn_id)

    def approvals(self, user_id: str | None = None) -> list[PendingCall]:
        """The tool calls that wait for a decision, oldest first."""
        agent = self._definition.registration.agent
        return self._database.read(lambda tx: teams.pending(tx, teams.paused(tx, agent), user_id))

    def resume(self, turn_id: str, **extras: Any) -> RunResult:
        """Finish a turn without repeating its finished calls, or give its stored result."""
        return drivers.run(resume(self._definition, turn_id, extras))

    async def a_resume(self, turn_id: str, **extras: Any) -> RunResult:
        """`resume`, for async code."""
        return await drivers.a_run(resume(self._definition, turn_id, extras))

    def approve(self, turn_id: str, call_ids: CallIds = None, **extras: Any) -> RunResult:
        """Approve a paused turn's waiting calls, or only those named, and resume it."""
        return drivers.run(resume(self._definition, turn_id, extras, Decision(True, call_ids)))

    async def a_approve(self, turn_id: str, call_ids: CallIds = None, **extras: Any) -> RunResult:
        """`approve`, for async code."""
        return await drivers.a_run(resume(self._definition, turn_id, extras, Decision(True, call_ids)))

    def deny(self, turn_id: str, reason: str = "", call_ids: CallIds = None, **extras: Any) -> RunResult:
        """Deny a paused turn's waiting calls, or only those named, and tell the model the reason."""
        return drivers.run(resume(self._definition, turn_id, extras, Decision(False, call_ids, reason)))

    async def a_deny(
        self, turn_id: str, reason: str = "", call_ids: CallIds = None, **extras: Any
    ) -> RunResult:
        """`deny`, for async code."""
        return await drivers.a_run(
            resume(self._definition, turn_id, extras, Decision(False, call_ids, reason))
        )

    def replay(self, turn_ids: Iterable[str], **changes: Unpack[ReplayOptions]) -> Replay:
        """Run stored turns again with another `model` or `system_prompt`. No tool runs; nothing is stored."""
        return drivers.run(replay(self._definition, turn_ids, changes, self._preset))

    async def a_replay(self, turn_ids: Iterable[str], **changes: Unpack[ReplayOptions]) -> Replay:
        """`replay`, for async code."""
        return await drivers.a_run(replay(self._definition, turn_ids, changes, self._preset))

    # Teams

    def as_tool(
        self, end: bool = False, *, name: str | None = None, description: str | None = None
    ) -> Tool[..., Any]:
        """This agent as a tool that takes `input_task`. With `end`, its answer is the caller's answer."""
        return SubAgent(self._definition, name, description or self._about(), end)

    def can_call(self, agent: "Agent | Iterable[Agent]") -> Self:
        """Let this agent give tasks to others, and use their answers."""
        return self._with_tools([other.as_tool() for other in _agents("can_call", agent)])

    def can_handoff(self, agent: "Agent | Iterable[Agent]") -> Self:
        """Let this agent hand a turn to others, who then finish it."""
        return self._with_tools([other._handoff() for other in _agents("can_handoff", agent)])

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self.model.name!r}, db={self._database})"

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("name", "system_prompt", *Settings.model_fields) and "_definition" in self.__dict__:
            raise AttributeError(
                f"{name} is part of the stored definition. Build the Agent again to change it."
            )
        super().__setattr__(name, value)

    def _job(
        self, mode: Mode, message: str, options: Mapping[str, Any], image: Attachment | None = None
    ) -> Job:
        return job_for(self._definition, mode, message, options, image)

    def _with_tools(self, tools: list[Tool[..., Any]]) -> Self:
        check_team(self._definition, Toolset(tools))
        self._definition.toolset = self._definition.toolset.plus(tools)
        return self

    def _handoff(self) -> Tool[..., Any]:
        return Handoff(self._definition, self._about())

    def _about(self) -> str:
        is_users_class = not type(self).__module__.startswith("pixagent.")
        return (
            self.description or (is_users_class and inspect.cleandoc(type(self).__doc__ or "")) or self.name
        )

    def _declared_tools(self) -> list[Tool[..., Any]]:
        members = {name: value for cls in reversed(type(self).__mro__) for name, value in vars(cls).items()}
        unwrapped = {name: getattr(value, "__func__", value) for name, value in members.items()}
        return [getattr(self, name) for name, value in unwrapped.items() if isinstance(value, Tool)]

    @property
    def _preset(self) -> str | None:
        return self.default_model and self.default_model.partition("/")[0]

    def _stored_or_default_model(self) -> Model:
        if stored := self._database.read(lambda tx: agents.current(tx, self.name)):
            return registry.restore(stored.model, stored.settings["model_settings"])
        if self.default_model is None:
            raise InvalidInput(
                f"The new agent {self.name!r} needs a model. Pass model='provider/model-id', or use a preset "
                "such as pixagent.openai.Agent."
            )
        return registry.resolve(self.default_model)


def _agents(what: str, given: Any) -> list[Agent]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if strangers := [one for one in found if not isinstance(one, Agent)]:
        raise InvalidInput(f"{what} takes Agent objects, not {strangers[0]!r}.")
    return found
