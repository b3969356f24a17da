"""Anthropic's preset."""

from pixagent import agent
from pixagent.models import AnthropicModel

__all__ = ["Agent", "AnthropicModel"]


class Agent(agent.Agent):
    """An agent on Claude. It reads `ANTHROPIC_API_KEY`."""

    default_model = "anthropic/claude-haiku-5-5"
