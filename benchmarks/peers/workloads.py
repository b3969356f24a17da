"""The six workloads. Entrants take turns round by round, so that a slow moment falls on all alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.dialects import text_of
from benchmarks.harness import note, require
from benchmarks.peers.contenders import TURNS_IN_WINDOW, Mode
from benchmarks.peers.entrants import BARE, OURS, PIXELAGENT, Entrant, Process
from benchmarks.server import Server
from benchmarks.texts import passage, reply_to


@dataclass(frozen=True)
class Workload:
    """A round is `turns` timed turns in each of `conversations`. Before it, `history` untimed ones fill
    the window: in new conversations each round, unless they are `kept`."""

    key: str
    title: str
    mode: Mode
    turns: int
    rounds: int
    history: int = TURNS_IN_WINDOW
    kept: bool = False
    conversations: int = 1
    delay_ms: int = 0
    chunks: int = 0
    restarts: bool = False


WORKLOADS = (
    Workload("chat", "Chat turn", "chat", turns=20, rounds=15),
    Workload("tool", "Turn with one tool call", "tool", turns=15, rounds=15),
    Workload("long", "Chat turn after 1,000 turns", "chat", turns=10, rounds=15, history=1000, kept=True),
    Workload("stream", "Stream of 1,000 chunks", "stream", turns=4, rounds=11, kept=True, chunks=1000),
    Workload(
        "concurrent",
        "Per turn, 100 async conversations, 50 ms model",
        "async",
        turns=4,
        rounds=5,
        kept=True,
        conversations=100,
        delay_ms=50,
    ),
    Workload("start", "Process start to first reply", "chat", turns=1, rounds=7, kept=True, restarts=True),
)


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)
    peak_memory: int = 0
    bytes_per_turn: float | None = None

    @property
    def ms(self) -> float:
        return 1000 * median(self.seconds)


def measure(
    workload: Workload, entrants: Sequence[Entrant], server: Server, directory: Path
) -> dict[Entrant, Result]:
    with ExitStack() as stack:
        lanes = [
            stack.enter_context(closing(_Lane(workload, entrant, server, directory)))
            for entrant in entrants
            if workload.mode in entrant.modes
        ]
        for number in range(workload.rounds):
            for lane in _rotated(lanes, number):
                lane.run_round(number)
        return {lane.entrant: lane.finish() for lane in lanes}


def _rotated(lanes: list["_Lane"], by: int) -> Iterator["_Lane"]:
    return (lanes[(by + index) % len(lanes)] for index in range(len(lanes)))


class _Lane:
    """One entrant in one workload. All that it answers, sends and stores is checked."""

    def __init__(self, workload: Workload, entrant: Entrant, server: Server, directory: Path) -> None:
        self.workload, self.entrant, self.server = workload, entrant, server
        self.path = directory / f"{entrant.key}_{workload.key}.db"
        self.said: dict[str, list[str]] = defaultdict(list)
        self.result = Result()
        self.process = self._start()
        self.process.ask("peak_memory")  # so that it is not still starting while another is timed

    def run_round(self, number: int) -> None:
        workload = self.workload
        names = [f"thread-{0 if workload.kept else number}-{n}" for n in range(workload.conversations)]
        if names[0] not in self.said:
            self._fill(names)
        if workload.restarts:
            self.process.close()
        self.result.seconds += self._take(names, workload.turns, restart=workload.restarts)

    def finish(self) -> Result:
        self.result.peak_memory = self.process.ask("peak_memory")
        taken, stored = sum(map(len, self.said.values())), self.process.ask("stored")
        if self.entrant is not BARE and stored != taken:
            # A peer may lose a few writes to a locked database. That is told, and its time still counts.
            complaint = f"stored {stored} of {taken} turns"
            self._require(self.entrant is not OURS and 0.99 * taken < stored < taken, complaint)
            note(f"{self.entrant.title} {complaint}.")
        return self.result

    def close(self) -> None:
        self.process.close()

    def _start(self) -> Process:
        url = self.server.url(delay_ms=self.workload.delay_ms, chunks=self.workload.chunks)
        return Process(self.entrant, self.path, self.workload.mode, url)

    def _fill(self, names: list[str]) -> None:
        self._take(names, 1)
        before, turns = self.process.size(), self.workload.history - 1
        self._take(names, turns)
        if before:
            self.result.bytes_per_turn = (self.process.size() - before) / (turns * len(names))

    def _take(self, names: list[str], turns: int, restart: bool = False) -> list[float]:
        plan = {name: [passage(f"{name} {len(self.said[name]) + n}") for n in range(turns)] for name in names}
        start = perf_counter()
        if restart:
            self.process = self._start()
        seconds, answers = self.process.ask("take", plan)
        elapsed = perf_counter() - start
        for name, prompts in plan.items():
            self.said[name] += prompts
        self._check([prompt for prompts in plan.values() for prompt in prompts], answers, names)
        return [elapsed] if restart else seconds

    def _check(self, prompts: list[str], answers: list, names: list[str]) -> None:
        workload, (requests, latest) = self.workload, self.server.heard()
        has_tool = workload.mode == "tool"
        self._require(requests == len(prompts) * (1 + has_tool), f"sent {requests} requests")
        if has_tool and self.entrant is PIXELAGENT:  # it sends no history, and the result as a new prompt
            self._require("shipped" in text_of(latest["messages"][-1]), "did not run the tool")
            return
        expected = [reply_to(prompt, workload.chunks) for prompt in prompts]
        self._require(
            answers == [each if workload.chunks else each[0] for each in expected], "lost an answer"
        )
        if not (workload.restarts and self.entrant is BARE):  # its history died with its process
            self._check_window(latest["messages"][1:], names)

    def _check_window(self, messages: list[dict], names: list[str]) -> None:
        sent = [text for message in messages if message["role"] != "tool" and (text := text_of(message))]
        arranged = sorted if self.entrant is PIXELAGENT else list  # it sends the newest first
        windows = [arranged(self._window(name)) for name in names]
        self._require(arranged(sent) in windows, f"sent another window, of {len(sent)} messages")
        roles = Counter(message["role"] for message in messages)
        results = sum("shipped" in text_of(message) for message in messages if message["role"] == "tool")
        self._require(results == roles["user"] * (self.workload.mode == "tool"), "left out a tool's result")

    def _window(self, name: str) -> list[str]:
        prompts = self.said[name][-TURNS_IN_WINDOW - 1 :]
        pairs = [(prompt, "".join(reply_to(prompt, self.workload.chunks))) for prompt in prompts]
        return [text for pair in pairs for text in pair][:-1]

    def _require(self, condition: bool, complaint: str) -> None:
        require(condition, f"{self.workload.title}: {self.entrant.title} {complaint}.")
