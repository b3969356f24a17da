"""What holds for Claude, whether Anthropic or Bedrock serves it."""

import re

from pixagent.messages import Request
from pixagent.models.base import Feature

DEFAULT_TOKEN_CAP = 16_384
_CACHEABLE_CHARACTERS = 4096  # about the least that Claude will cache
_UNFORCEABLE = r"(sonnet|opus)-5-[5-9]|fable-5-[1-9]"


def refused_by(model_id: str) -> frozenset[Feature]:
    return frozenset(
        {"tool_subset", "forced_tools"} if re.search(_UNFORCEABLE, model_id) else {"tool_subset"}
    )


def has_lasting_prompt(request: Request) -> bool:
    """Whether the prompt and tools are worth caching by themselves, since they outlive a sliding window."""
    return bool(request.tools) or len(request.system_prompt) >= _CACHEABLE_CHARACTERS
