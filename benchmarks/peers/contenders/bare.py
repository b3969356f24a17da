"""The OpenAI SDK's usual call, with history in a list. It stores nothing."""

import json
from collections import defaultdict, deque

from openai import AsyncOpenAI, OpenAI, omit

from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT, TURNS_IN_WINDOW, Mode, order_status

_PARAMETERS = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
_FUNCTION = {"name": "order_status", "description": order_status.__doc__, "parameters": _PARAMETERS}


class Contender:
    def __init__(self, path: str, mode: Mode) -> None:
        self.create = (AsyncOpenAI if mode == "async" else OpenAI)().chat.completions.create
        self.tools = [{"type": "function", "function": _FUNCTION}] if mode == "tool" else omit
        self.turns = defaultdict(lambda: deque(maxlen=TURNS_IN_WINDOW + 1))

    def chat(self, conversation: str, prompt: str) -> str:
        turn = self._begin(conversation, prompt)
        while (reply := self.create(**self._request(conversation)).choices[0].message).tool_calls:
            turn.append(reply.to_dict())
            for call in reply.tool_calls:
                output = order_status(**json.loads(call.function.arguments))
                turn.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(output)})
        return _end(turn, reply.content)

    async def a_chat(self, conversation: str, prompt: str) -> str:
        turn = self._begin(conversation, prompt)
        return _end(turn, (await self.create(**self._request(conversation))).choices[0].message.content)

    def stream(self, conversation: str, prompt: str) -> list[str]:
        turn = self._begin(conversation, prompt)
        chunks = self.create(**self._request(conversation), stream=True)
        pieces = [
            choice.delta.content for chunk in chunks for choice in chunk.choices if choice.delta.content
        ]
        _end(turn, "".join(pieces))
        return pieces

    def stored(self) -> None:
        return None

    def _begin(self, conversation: str, prompt: str) -> list[dict]:
        self.turns[conversation].append(turn := [{"role": "user", "content": prompt}])
        return turn

    def _request(self, conversation: str) -> dict:
        said = [message for turn in self.turns[conversation] for message in turn]
        messages = [{"role": "system", "content": SYSTEM_PROMPT}, *said]
        return {"model": MODEL, "messages": messages, "tools": self.tools}


def _end(turn: list[dict], answer: str) -> str:
    turn.append({"role": "assistant", "content": answer})
    return answer
