"""Claude signs its thinking together with all that came before it: prompt, tools and messages.

So each signed part is stored with a digest of that prefix, and goes back only while the digest holds.
"""

import hashlib
from dataclasses import replace

from pixagent.messages import Message, Part, Reasoning, Reply, Request


def sealed(reply: Reply, request: Request, messages: list[Message]) -> Reply:
    """A reply whose signed parts know the `messages` that they answer."""
    if not any(map(_is_signed, reply.parts)):
        return reply
    prefix = _Prefix(request)
    for message in messages:
        prefix.add(message)
    return replace(reply, parts=tuple(map(prefix.seal, reply.parts)))


def still_bound(request: Request, messages: list[Message]) -> list[Message]:
    """The messages without the thinking whose prefix has changed."""
    if not any(message.origin for message in messages):
        return messages
    prefix, kept = _Prefix(request), []
    for message in messages:
        if message.origin and any(part != prefix.seal(part) for part in message.parts):
            message = Message(message.role, tuple(p for p in message.parts if not isinstance(p, Reasoning)))
        prefix.add(message)
        kept.append(message)
    return kept


def _is_signed(part: Part) -> bool:
    return isinstance(part, Reasoning) and bool(part.opaque)


class _Prefix:
    def __init__(self, request: Request) -> None:
        overrides = [request.model_kwargs.get(name) for name in ("system", "tools", "toolConfig")]
        self._hash = hashlib.sha256(repr((request.system_prompt, request.tools, overrides)).encode())

    def add(self, message: Message) -> None:
        self._hash.update(repr((message.role, message.parts)).encode())
        for part in message.parts:
            for item in getattr(part, "media", (part,)):
                self._hash.update(getattr(item, "data", None) or b"")

    def seal(self, part: Part) -> Part:
        """The digest covers the part's own text too, which storing it may have cleaned."""
        if not (isinstance(part, Reasoning) and part.opaque):
            return part
        digest = self._hash.copy()
        digest.update(part.text.encode(errors="surrogatepass"))
        return Reasoning(part.text, part.opaque | {"prefix": digest.hexdigest()[:16]})
