"""What an agent is, and the check that keeps a name from quietly changing its meaning."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pixagent.errors import InvalidInput, SchemaConflict
from pixagent.messages import Json
from pixagent.models import Model
from pixagent.models.embedders import Embedder, Reranker
from pixagent.redaction import redacted
from pixagent.runtime.hooks import AgentHooks
from pixagent.runtime.toolset import Toolset
from pixagent.search.memory import MemorySearch
from pixagent.store import agents
from pixagent.store.agents import Config, Registration
from pixagent.store.contents import Content, tools_from
from pixagent.store.database import Database
from pixagent.tools.differences import differences
from pixagent.tools.signature import problems_in
from pixagent.values import jsonable

Count = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[int, Field(gt=0, lt=2**31)]


class Settings(BaseModel):
    """The part of a definition that is plain data. `Agent` documents each field and holds its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    n_latest_messages: Count | None
    chat_kwargs: Json = Field(repr=False)
    tool_kwargs: Json = Field(repr=False)
    max_tokens: Positive | None
    description: str | None
    max_steps: Positive
    terminate_on_text: bool
    planning_interval: Count
    reflection_rounds: Count
    max_handoffs: Count
    parallel_tools: bool
    on_tool_error: Literal["report", "raise"]
    max_tool_output: Positive
    max_retries: Count
    output_retries: Count
    max_total_tokens: Positive | None
    max_cost_usd: Annotated[float, Field(gt=0)] | None
    recall: Annotated[int, Field(ge=0, le=1_000)]
    recall_scope: Literal["conversation", "user"]
    max_context_tokens: Positive | None
    compact: bool
    wait_timeout: Annotated[float, Field(ge=0, allow_inf_nan=False)]

    @classmethod
    def checked(cls, **values: Any) -> "Settings":
        try:
            return cls(**values)
        except ValidationError as error:
            raise InvalidInput(f"Invalid setting: {problems_in(error)}.") from None

    def stored(self) -> Json:
        kwargs = {"chat_kwargs": redacted(self.chat_kwargs), "tool_kwargs": redacted(self.tool_kwargs)}
        return jsonable(dict(self) | kwargs)  # type: ignore[no-any-return]


@dataclass(eq=False)
class Definition:
    """An agent as the loop sees it. It holds nothing about any conversation.

    `absent_tools` are those of a stored agent that was loaded without their functions.
    """

    agent: Any
    name: str
    database: Database
    prompt: Content
    model: Model
    fallback_models: Sequence[Model]
    toolset: Toolset
    absent_tools: Content | None
    settings: Settings
    output_cls: Any
    hooks: AgentHooks | None
    critic: "Definition | None"
    embedder: Embedder | None = None
    reranker: Reranker | None = None
    registration: Registration = Registration(0, 0)  # noqa: RUF009

    def __post_init__(self) -> None:
        own = [tool.spec for tool in self.toolset.tools.values() if tool.in_schema]
        settings = self.settings.stored() | {
            "model_settings": self.model.settings(),
            "fallback_models": [[model.name, model.settings()] for model in self.fallback_models],
            "embedder": self.embedder and [self.embedder.name, self.embedder.settings()],
        }
        toolset = self.absent_tools or Content.of_tools(own)
        self.config = Config(
            self.model.name, self.prompt, toolset, json.loads(json.dumps(settings, sort_keys=True))
        )

    @property
    def search(self) -> MemorySearch:
        return MemorySearch(self.database, self.registration.agent, self.embedder, self.reranker)

    def register(self, *, evolve: bool = False, reset: bool = False, adopt: bool = True) -> None:
        check = (lambda _: None) if evolve else self._check
        self.registration = agents.register(
            self.database, self.name, self.config, check, reset=reset, adopt=adopt
        )

    def _check(self, stored: Config) -> None:
        given = self.config
        found = [f"model was {stored.model}, is now {given.model}"] if stored.model != given.model else []
        found += differences(tools_from(stored.toolset.text), tools_from(given.toolset.text))
        if found:
            raise SchemaConflict(
                f"The agent {self.name!r} is stored with another schema:\n"
                + "".join(f"  - {difference}\n" for difference in found)
                + "Nothing was changed. Pass evolve=True to adopt the new schema and keep the history, "
                f"reset=True to delete this agent's data, or another name. "
                f"Agent.load({self.name!r}) opens it as it is.",
                found,
            )
