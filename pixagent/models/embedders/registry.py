"""Builds an embedder or a reranker from what a user wrote, and back from what was stored."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pixagent.errors import InvalidInput
from pixagent.messages import Json
from pixagent.models.embedders.base import Embedder
from pixagent.models.embedders.function import FunctionEmbedder
from pixagent.models.embedders.local import LocalEmbedder, LocalReranker
from pixagent.models.embedders.providers import BedrockEmbedder, GeminiEmbedder, OpenAIEmbedder

EmbedderSpec: TypeAlias = Embedder | str | Callable[[list[str]], Any]
Reranker: TypeAlias = Callable[[str, Sequence[str]], Sequence[float]]

PROVIDERS: dict[str, Callable[..., Embedder]] = {
    "local": LocalEmbedder,
    "openai": OpenAIEmbedder,
    "gemini": GeminiEmbedder,
    "bedrock": BedrockEmbedder,
}


def embedder_for(spec: EmbedderSpec) -> Embedder:
    """An embedder for "provider", "provider/model-id" or a function. Nothing is loaded or sent yet."""
    if isinstance(spec, Embedder):
        return spec
    if callable(spec):
        return FunctionEmbedder(spec)
    provider, _, model_id = str(spec).partition("/")
    if provider not in PROVIDERS:
        raise InvalidInput(
            f"Cannot tell which embedder {spec!r} is. Pass a function, an Embedder, or 'provider' or "
            f"'provider/model-id' with one of these providers: {', '.join(PROVIDERS)}."
        )
    return PROVIDERS[provider](model_id) if model_id else PROVIDERS[provider]()


def restore_embedder(name: str, settings: Json | None) -> Embedder:
    provider = name.partition("/")[0]
    if settings is None or provider not in PROVIDERS:
        return _Absent(name)
    return PROVIDERS[provider](**settings)


def reranker_for(spec: Reranker | str) -> Reranker:
    """A function of a query and texts that gives each text a score, the higher the better."""
    if callable(spec):
        return spec
    provider, _, model_id = str(spec).partition("/")
    if provider != "local":
        raise InvalidInput(
            f"Cannot tell which reranker {spec!r} is. Pass 'local', 'local/model-id' or a function."
        )
    return LocalReranker(model_id) if model_id else LocalReranker()


class _Absent(Embedder):
    """Stands for a stored embedder that only its program can build."""

    def __init__(self, name: str) -> None:
        self.name = name

    def embed_batch(self, texts: list[str], is_query: bool) -> Any:
        raise InvalidInput(
            f"The embedder {self.name!r} is a function or an object that cannot be stored. "
            "Pass it as embedder= again."
        )
