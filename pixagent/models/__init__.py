"""Models: the interface, and one adapter for each wire API. Only this package imports a provider SDK."""

from pixagent.models.anthropic_messages import AnthropicModel
from pixagent.models.base import Model
from pixagent.models.bedrock_converse import BedrockModel
from pixagent.models.gemini_content import GeminiModel
from pixagent.models.mock import MockModel
from pixagent.models.openai_chat import OllamaModel, OpenAIChatModel
from pixagent.models.openai_responses import OpenAIModel
from pixagent.models.prices import Price

__all__ = [
    "AnthropicModel",
    "BedrockModel",
    "GeminiModel",
    "MockModel",
    "Model",
    "OllamaModel",
    "OpenAIChatModel",
    "OpenAIModel",
    "Price",
]
