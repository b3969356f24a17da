"""Gemini's preset."""

from pixagent import agent
from pixagent.models import GeminiModel

__all__ = ["Agent", "GeminiModel"]


class Agent(agent.Agent):
    """An agent on Gemini. It reads `GEMINI_API_KEY` or `GOOGLE_API_KEY`."""

    default_model = "gemini/gemini-3.5-flash-lite"
