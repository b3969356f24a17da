"""Models: the interface, and one adapter for each wire API. Only this package imports a provider SDK."""

from pixagent.models.base import Model
from pixagent.models.mock import MockModel
from pixagent.models.openai_chat import OpenAIChatModel
from pixagent.models.openai_responses import OpenAIModel
from pixagent.models.prices import Price

__all__ = ["MockModel", "Model", "OpenAIChatModel", "OpenAIModel", "Price"]
