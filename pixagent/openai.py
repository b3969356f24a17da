"""OpenAI's preset."""

from pixagent import agent
from pixagent.models import OpenAIChatModel, OpenAIModel

__all__ = ["Agent", "OpenAIChatModel", "OpenAIModel"]


class Agent(agent.Agent):
    """An agent on OpenAI's Responses API. It reads `OPENAI_API_KEY`."""

    default_model = "openai/gpt-6-luna"
