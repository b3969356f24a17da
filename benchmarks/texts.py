"""Messages of English words, so that an index has real work to do. They are cut from Python's own help."""

import re
from pydoc_data.topics import topics
from zlib import crc32

LENGTH = 200
_PROSE = " ".join(re.findall(r"[A-Za-z]{2,}[.,]?", " ".join(topics.values())))


def passage(seed: str) -> str:
    """200 characters, always the same for one seed."""
    start = _PROSE.index(" ", crc32(seed.encode()) % (len(_PROSE) - 2 * LENGTH)) + 1
    return _PROSE[start : start + LENGTH - 1] + "."


def reply_to(prompt: str, chunks: int = 0) -> list[str]:
    """What the server answers, in pieces: a passage, or so many words."""
    if not chunks:
        return [passage(prompt)]
    words = passage(prompt).split()
    return [f"{' ' * bool(index)}{words[index % len(words)]}" for index in range(chunks)]
