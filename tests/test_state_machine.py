"""Any sequence of operations agrees with a model made of lists."""

import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pixagent import Agent, InvalidInput, MockModel, NotFound, ProviderError, SchemaConflict, WrongUser, sql
from tests.support.helpers import column, dump, execute, said

NAMES = st.sampled_from("abcd")
USERS = st.sampled_from(["ada", "bob"])
PICK = st.integers(0, 20)
EMPTY_WHEN_UNUSED = ("turns", "spans", "leases", "model_calls", "holds", "cuts", "conversations")


@dataclass
class Thread:
    user: str
    path: list = field(default_factory=list)  # the turns in memory
    known: set = field(default_factory=set)  # and those that ever were
    failed: list = field(default_factory=list)


def texts(turns):
    return [text for turn in turns for text in (turn, f"re: {turn}")]


class Conversations(RuleBasedStateMachine):
    """A turn's id is also its message, and a word that nothing else holds."""

    def __init__(self, db):
        super().__init__()
        self.db, self.numbers, self.version = db, itertools.count(), 1
        self.threads, self.paths, self.requests = {}, {}, {}
        self.agent = self.built(reset=True)

    def built(self, **options):
        model = MockModel(name=f"mock/v{self.version}")
        return Agent("support", model=model, n_latest_messages=None, db=self.db, wait_timeout=0, **options)

    def pick(self, number):
        name = sorted(self.threads)[number % len(self.threads)]
        return self.agent.conversation(name, self.threads[name].user), self.threads[name]

    def take(self, thread, turn, call, fails=False):
        self.agent.model.script.append(RuntimeError() if fails else f"re: {turn}")
        if fails:
            with pytest.raises(ProviderError):
                call()
            thread.failed.append(turn)
        else:
            call()
        self.requests[turn] = self.agent.model.requests[-1]
        assert said(self.requests[turn]) == [*texts(thread.path), turn]
        if not fails:
            self.remember(thread, turn)

    def remember(self, thread, turn):
        thread.path = self.paths[turn] = [*thread.path, turn]
        thread.known.add(turn)

    @rule(
        name=NAMES,
        user=USERS,
        failures=st.lists(st.sampled_from([False, False, True]), min_size=1, max_size=3),
    )
    def chat(self, name, user, failures):
        thread = self.threads.setdefault(name, Thread(user))
        if thread.user != user:
            with pytest.raises(WrongUser):
                self.agent.chat("Let me in.", conversation_id=name, user_id=user)
        handle = self.agent.conversation(name, thread.user)
        for fails in failures:
            turn = f"w{next(self.numbers)}w"
            self.take(thread, turn, lambda turn=turn: handle.chat(turn, turn_id=turn), fails)

    @precondition(lambda self: any(thread.failed for thread in self.threads.values()))
    @rule()
    def resume(self):
        thread = next(thread for thread in self.threads.values() if thread.failed)
        turn = thread.failed.pop(0)
        self.take(thread, turn, lambda: self.agent.resume(turn))

    @precondition(lambda self: self.threads)
    @rule(which=PICK, at=st.none() | PICK, name=NAMES)
    def fork(self, which, at, name):
        handle, origin = self.pick(which)
        turn = None if at is None or not origin.known else sorted(origin.known)[at % len(origin.known)]
        if name in self.threads:
            with pytest.raises(InvalidInput, match="exists"):
                handle.fork(turn, name)
            name = f"f{next(self.numbers)}"
        handle.fork(turn, name)
        path = self.paths[turn] if turn else origin.path
        self.threads[name] = Thread(origin.user, path, set(path))

    @precondition(lambda self: self.threads)
    @rule(which=PICK, to=PICK)
    def rewind(self, which, to):
        handle, thread = self.pick(which)
        turn = [*sorted(thread.known), None][to % (len(thread.known) + 1)]
        handle.rewind(turn)
        thread.path = self.paths[turn] if turn else []
        if others := self.logged() - thread.known:
            with pytest.raises(NotFound):
                handle.rewind(max(others))

    @precondition(lambda self: self.threads)
    @rule(which=PICK, whole_user=st.sampled_from([False, False, False, True]))
    def delete(self, which, whole_user):
        (handle, thread), before = self.pick(which), self.logged()
        erased = self.agent.forget(thread.user) if whole_user else handle.delete()
        doomed = [n for n, t in self.threads.items() if t is thread or (whole_user and t.user == thread.user)]
        for name in doomed:
            del self.threads[name]
        assert (erased["conversations"], erased["turns"]) == (len(doomed), len(before - self.logged()))

    @rule(reset=st.sampled_from([False, False, False, True]))
    def evolve_or_reset(self, reset):
        self.version += 1
        with pytest.raises(SchemaConflict):
            self.built()
        self.agent = self.built(evolve=not reset, reset=reset)
        if reset:
            self.threads.clear()

    def logged(self):
        return {turn for thread in self.threads.values() for turn in (*thread.known, *thread.failed)}

    @invariant()
    def the_views_agree(self):
        rows = sql("SELECT conversation_id, seq, content, user_id FROM support_memory", db=self.db)
        assert sorted(tuple(row.values()) for row in rows) == [
            (name, seq, text, thread.user)
            for name, thread in sorted(self.threads.items())
            for seq, text in enumerate(texts(thread.path), 1)
        ]
        failed = {turn for thread in self.threads.values() for turn in thread.failed}
        assert sorted((row["turn_id"], row["status"]) for row in self.agent.agent) == [
            (turn, "failed" if turn in failed else "completed") for turn in sorted(self.logged())
        ]
        assert {row["conversation_id"]: row["turn_count"] for row in self.agent.conversations()} == {
            name: len(thread.path) for name, thread in self.threads.items()
        }

    @invariant()
    def search_finds_what_is_in_memory(self):
        hits = self.agent.search(" ".join(self.requests) or "nothing", k=1000)
        assert {hit.turn_id for hit in hits} == {
            turn for thread in self.threads.values() for turn in thread.path
        }

    def teardown(self):
        for turn in column(self.agent.agent, "turn_id"):
            assert self.agent.turn(turn).request(1) == self.requests[turn]
        for name, thread in self.threads.items():
            tree = self.agent.conversation(name).tree()
            assert [row["turn_id"] for row in tree if row["in_memory"]] == thread.path
            assert thread.known <= set(tree["turn_id"])
        stored = dump(self.db)
        assert {turn for turn in self.requests if f"'{turn}'" in stored} == self.logged()
        for name in self.threads:
            self.agent.conversation(name).delete()
        assert [t for t in EMPTY_WHEN_UNUSED if execute(self.db, f"SELECT * FROM pixagent_base_{t}")] == []


@pytest.mark.parametrize(("examples", "steps"), [(2, 15), pytest.param(20, 25, marks=pytest.mark.slow)])
def test_any_sequence_of_operations_agrees_with_the_model(db, examples, steps):
    options = settings(max_examples=examples, stateful_step_count=steps)
    run_state_machine_as_test(lambda: Conversations(db), settings=options)
