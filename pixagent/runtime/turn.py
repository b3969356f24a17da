"""A turn in progress: who acts, what has happened, and what is not saved yet."""

import inspect
import threading
import time

from pixagent.errors import BudgetExceeded
from pixagent.events import Event
from pixagent.messages import NO_USAGE, Usage
from pixagent.models import Model
from pixagent.redaction import secrets_in
from pixagent.runtime.definition import Definition
from pixagent.runtime.effects import Await, Flow, Store
from pixagent.runtime.hooks import StepContext
from pixagent.runtime.job import Job
from pixagent.runtime.output import Output, output_for
from pixagent.runtime.queueing import awaited_inside, inside
from pixagent.runtime.window import Window, notice_of
from pixagent.store import leases, turns
from pixagent.store.contents import Bodies, Content, digest_of
from pixagent.store.holders import Lease
from pixagent.store.records import ModelCall, ToolRun
from pixagent.store.transaction import Transaction
from pixagent.store.turns import Started

_SPENDING = threading.Lock()  # sub-agents on threads add to one caller's total


class Turn:
    """A resumed turn runs the loop from the top, and finds in `record` what it need not do again."""

    def __init__(self, job: Job, lease: Lease, started: Started, memory: str | None) -> None:
        self.job = job
        self.lease = lease
        self.started = started
        self.record = started.record
        self.database = job.definition.database
        self.settings = job.definition.settings
        self.window = Window(started.window, job.memory, started.cut.summary)
        self.memory = memory  # the digest of the messages that stand in for the window
        self.recorded = {(call.step, call.purpose): call for call in self.record.replies()}
        self.spent = started.spent or NO_USAGE
        self.step = 0
        self.handoffs = 0
        self.invalid_outputs = 0
        self.reviews = 0
        self.notice = notice_of(started.rolled_back)  # until the model has had it
        if self.notice and any(call.notice == self.notice for call in self.recorded.values()):
            self.notice = None
        self.notes: list[str] = []  # for the next request
        self.refused: set[str] = set()  # features that a provider has rejected in this turn
        self.down: list[Model] = []  # models that a fallback has stood in for
        self.unsaved: dict[ModelCall | ToolRun, None] = {}
        self.bodies: Bodies = {}
        config = job.definition.config
        saved = (config.prompt, config.toolset, job.prompt, started.thread_prompt)
        self._saved_digests = {content.digest for content in saved if content}
        self._clock = time.perf_counter()
        self.hand_to(job.definition)

    def hand_to(self, actor: Definition) -> None:
        """The call's overrides are for the agent that was called, not for one that takes over."""
        job = self.job
        self.actor = actor
        guest = None if actor.hooks is job.definition.hooks else actor.hooks
        self.hooks = [hooks for hooks in (job.definition.hooks, guest) if hooks is not None]
        self.toolset = job.toolset(actor)
        self.output = output_of(job, actor)
        if actor is job.definition:
            self.prompt = job.prompt or self.started.thread_prompt or actor.prompt
            self.model_kwargs, self.max_tokens = job.model_kwargs, job.max_tokens
        else:
            self.prompt = actor.prompt
            self.model_kwargs, self.max_tokens = actor.settings.tool_kwargs, actor.settings.max_tokens

    @property
    def elapsed_ms(self) -> float:
        return (time.perf_counter() - self._clock) * 1000

    @property
    def lineage(self) -> list["Turn"]:
        """This turn, and those that wait for it as their sub-agent."""
        return [self, *(self.job.parent.lineage if self.job.parent else ())]

    @property
    def leases(self) -> list[Lease]:
        return [turn.lease for turn in self.lineage]

    def had_reached(self, step: int) -> bool:
        """Whether an earlier attempt got the model's reply for this step."""
        return (step, "answer") in self.recorded

    def key(self, *position: object) -> str:
        """An id for something in this turn, the same on every attempt and unlike any other turn's."""
        return digest_of(
            f"{self.job.definition.name} {self.job.turn_id} {self.started.started_at} {position}"
        )

    def secrets(self) -> list[str]:
        models = (self.actor.model, *self.actor.fallback_models)
        from_models = [secret for model in models for secret in model.secrets()]
        return [*from_models, *secrets_in(self.model_kwargs), *self.database.secrets()]

    def keep(self, content: Content) -> str:
        """Have a text saved with this turn, and give its digest."""
        if content.digest not in self._saved_digests:
            content.into(self.bodies)
        return content.digest

    def save(self, *entries: ModelCall | ToolRun, synced: bool = False) -> Flow[None]:
        """Write these and whatever else is unsaved. Raises `LeaseLost` if the turn may not go on."""
        if not (self.unsaved or entries):
            return
        saving, bodies = list(self.unsaved | dict.fromkeys(entries)), dict(self.bodies)

        def write(tx: Transaction) -> None:
            leases.fence(tx, self.lease)
            turns.save(tx, self.record.id, saving, bodies)

        yield from Store(self.database, write, synced)
        self._saved_digests.update(bodies)
        for digest in bodies:
            self.bodies.pop(digest, None)
        for entry in saving:
            self.unsaved.pop(entry, None)

    def announce(self, event: Event) -> Flow[None]:
        if self.job.reader:
            yield from self.save()
            yield event

    def hook(self, name: str, *arguments: object) -> Flow[bool]:
        """Call the hooks of the agent that was called and of the one that acts. False if one gives that."""
        agreed = True
        for callback in [getattr(hooks, name) for hooks in self.hooks if hasattr(hooks, name)]:
            job = self.job
            yield from self.save()
            context = StepContext(
                self.actor.agent, self.step, job.message, job.conversation_id, job.user_id, job.turn_id
            )
            with inside(self.leases):
                outcome = callback(context, *arguments)
            if inspect.isawaitable(outcome):
                outcome = yield from Await(awaited_inside(self.leases, outcome))
            agreed = agreed and outcome is not False
        return agreed

    def spend(self, usage: Usage | None) -> None:
        with _SPENDING:
            for turn in self.lineage:
                turn.spent += usage or Usage()

    def check_budget(self) -> None:
        for turn in self.lineage:
            spent, tokens, dollars = turn.spent, turn.settings.max_total_tokens, turn.settings.max_cost_usd
            if tokens is not None and spent.total_tokens >= tokens:
                raise BudgetExceeded(
                    f"The run has used {spent.total_tokens:,} tokens; max_total_tokens is {tokens:,}."
                )
            if dollars is not None and spent.cost_usd is None:
                raise BudgetExceeded(
                    "max_cost_usd cannot be kept, as a model's cost is unknown. Give the model price=."
                )
            if dollars is not None and (spent.cost_usd or 0) >= dollars:
                raise BudgetExceeded(f"The run has cost ${spent.cost_usd:.6g}; max_cost_usd is {dollars:g}.")


def output_of(job: Job, actor: Definition) -> Output | None:
    """The type of the answer if `actor` gives it. `chat` is always plain talk."""
    cls = actor.output_cls or job.definition.output_cls
    return job.output or (output_for(cls) if cls and job.mode != "chat" else None)
