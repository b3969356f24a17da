"""Hosted embedding models. Each borrows the client and the error handling of its provider's adapter."""

import base64
from abc import abstractmethod
from typing import Any, ClassVar

from pixagent.errors import ProviderError
from pixagent.messages import Json
from pixagent.models.embedders.base import Embedder
from pixagent.models.openai_responses import OpenAIModel
from pixagent.models.wire import WireModel


class ProviderEmbedder(Embedder):
    """An embedding model behind a provider's SDK.

    Args:
        model_id: The provider's name for the model.
        dimensions: The length of the vectors, for a model that lets you choose.
        connection: What the provider's model class takes, such as `api_key`, `base_url` or `client`.
    """

    adapter: ClassVar[type[WireModel]]
    default_model: ClassVar[str]

    def __init__(
        self, model_id: str | None = None, *, dimensions: int | None = None, **connection: Any
    ) -> None:
        self.model_id = model_id or self.default_model
        self.dimensions = dimensions
        self._wire = self.adapter(self.model_id, **{"timeout": 60.0, **connection})
        self.name = self._wire.origin + (f" {dimensions}d" if dimensions else "")

    @abstractmethod
    def send(self, client: Any, texts: list[str], is_query: bool) -> Any:
        """Make one request, and give the vectors in its reply."""

    def embed_batch(self, texts: list[str], is_query: bool) -> Any:
        try:
            with self._wire.explained():
                return self.send(self._wire.client(), texts, is_query)
        except (LookupError, TypeError, AttributeError) as error:
            raise ProviderError(f"{self.name} sent a reply without vectors.", "malformed") from error

    def settings(self) -> Json | None:
        connection = self._wire.settings()
        if connection is None:
            return None
        return {"model_id": self.model_id, "dimensions": self.dimensions, **connection}

    def secrets(self) -> list[str]:
        return self._wire.secrets()


class OpenAIEmbedder(ProviderEmbedder):
    """OpenAI's embeddings, or with `base_url=` those of any server that copies the API."""

    adapter = OpenAIModel
    default_model = "text-embedding-3-small"
    batch_size = 256

    def send(self, client: Any, texts: list[str], is_query: bool) -> Any:
        import numpy as np

        options = {"dimensions": self.dimensions} if self.dimensions else {}
        reply = client.embeddings.create(
            model=self.model_id, input=texts, encoding_format="base64", **options
        )
        vectors = [item.embedding for item in sorted(reply.data, key=lambda item: item.index or 0)]
        # Some servers ignore the format that was asked for.
        return [np.frombuffer(base64.b64decode(v), "<f4") if isinstance(v, str) else v for v in vectors]
