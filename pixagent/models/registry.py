"""Builds a model from its name, and back from what an agent stored about it."""

from collections.abc import Callable

from pixagent.errors import InvalidInput
from pixagent.messages import Json, Reply, Request
from pixagent.models.anthropic_messages import AnthropicModel
from pixagent.models.base import Model
from pixagent.models.bedrock_converse import BedrockModel
from pixagent.models.gemini_content import GeminiModel
from pixagent.models.openai_chat import OllamaModel, OpenAIChatModel
from pixagent.models.openai_responses import OpenAIModel

PROVIDERS: dict[str, Callable[..., Model]] = {
    adapter.provider: adapter
    for adapter in (OpenAIModel, OpenAIChatModel, AnthropicModel, BedrockModel, GeminiModel, OllamaModel)
}


def resolve(model: Model | str, preset: str | None = None, is_fallback: bool = False) -> Model:
    """A model for "provider/model-id". To a preset, a name is a bare id, slashes and all, unless it starts
    with the preset's own provider or is a fallback that starts with any."""
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        raise InvalidInput(f"model must be a name or a Model, not {type(model).__name__}.")
    provider, _, model_id = model.partition("/")
    if preset and provider not in (PROVIDERS if is_fallback else (preset, f"{preset}-chat")):
        provider, model_id = preset, model
    if provider not in PROVIDERS or not model_id:
        raise InvalidInput(
            f"Cannot tell which model {model!r} is. Write 'provider/model-id', with one of these "
            f"providers: {', '.join(PROVIDERS)}."
        )
    return PROVIDERS[provider](model_id)


def restore(name: str, settings: Json | None) -> Model:
    provider, _, model_id = name.partition("/")
    if settings is None or provider not in PROVIDERS:
        return _Absent(name)
    return PROVIDERS[provider](model_id, **settings)


class _Absent(Model):
    """Stands for a stored model that only its program can build, so that the agent still opens."""

    def __init__(self, name: str) -> None:
        self.name = name

    def complete(self, request: Request) -> Reply:
        raise InvalidInput(
            f"The model {self.name!r} was given as an object that cannot be stored. Pass it as model= again."
        )
