"""Runs one contender in its own environment. Each line of input is an order, and gets a line in answer."""

import asyncio
import json
import os
import resource
import sys
from importlib import import_module
from time import perf_counter

Plan = dict[str, list[str]]  # the prompts of each conversation


class Worker:
    def __init__(self, module: str, path: str, mode: str) -> None:
        contender = import_module(f"benchmarks.peers.contenders.{module}").Contender

        async def build_on_loop() -> object:
            return contender(path, mode)

        self.mode, self.loop = mode, asyncio.Runner()
        self.contender = self.loop.run(build_on_loop()) if mode == "async" else contender(path, mode)

    def take(self, plan: Plan) -> tuple[list[float], list]:
        """The seconds that each turn took, and the answers."""
        if self.mode == "async":
            return self.loop.run(self._at_once(plan))
        call = self.contender.stream if self.mode == "stream" else self.contender.chat
        seconds, answers = [], []
        for conversation, prompts in plan.items():
            for prompt in prompts:
                start = perf_counter()
                answers.append(call(conversation, prompt))
                seconds.append(perf_counter() - start)
        return seconds, answers

    def stored(self) -> int | None:
        return self.contender.stored()

    def size(self) -> int:
        return self.contender.size()

    def peak_memory(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    async def _at_once(self, plan: Plan) -> tuple[list[float], list]:
        async def converse(conversation: str) -> list[str]:
            return [await self.contender.a_chat(conversation, prompt) for prompt in plan[conversation]]

        start = perf_counter()
        answers = [answer for each in await asyncio.gather(*map(converse, plan)) for answer in each]
        return [(perf_counter() - start) / len(answers)], answers


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a framework prints goes to the log
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, order)(*arguments)), file=replies, flush=True)
    os._exit(0)  # some frameworks leave threads that never end
