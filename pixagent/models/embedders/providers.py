"""Hosted embedding models. Each borrows the client and the error handling of its provider's adapter."""

import base64
import json
import re
from abc import abstractmethod
from concurrent.futures import wait
from functools import partial
from typing import Any, ClassVar

from pixagent.errors import InvalidInput, ProviderError
from pixagent.messages import Json
from pixagent.models.bedrock_converse import BedrockModel
from pixagent.models.embedders.base import Embedder
from pixagent.models.gemini_content import GeminiModel
from pixagent.models.openai_responses import OpenAIModel
from pixagent.models.wire import WireModel
from pixagent.threads import spawn
from pixagent.values import dumps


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


class GeminiEmbedder(ProviderEmbedder):
    """Google's embeddings, on the Gemini API or on Vertex AI."""

    adapter = GeminiModel
    default_model = "gemini-embedding-2"
    batch_size = 100

    def send(self, client: Any, texts: list[str], is_query: bool) -> Any:
        config: Json = {
            "output_dimensionality": self.dimensions,
            "http_options": {"retry_options": {"attempts": 1}},
        }
        if re.search(r"embedding-00\d", self.model_id):
            config["task_type"] = "RETRIEVAL_QUERY" if is_query else "RETRIEVAL_DOCUMENT"
        else:  # the later models read their task from the text
            prefix = "task: search result | query: " if is_query else "title: none | text: "
            texts = [prefix + text for text in texts]
        # The SDK would fuse a list of plain strings into one input.
        contents = [{"role": "user", "parts": [{"text": text}]} for text in texts]
        reply = client.models.embed_content(model=self.model_id, contents=contents, config=config)
        return [embedding.values for embedding in reply.embeddings]


class BedrockEmbedder(ProviderEmbedder):
    """Amazon's Titan and Cohere's Embed on Bedrock. It also takes `region=`."""

    adapter = BedrockModel
    default_model = "amazon.titan-embed-text-v2:0"

    def __init__(
        self, model_id: str | None = None, *, dimensions: int | None = None, **connection: Any
    ) -> None:
        super().__init__(model_id, dimensions=dimensions, **connection)
        self._is_cohere = "cohere.embed" in self.model_id
        if not self._is_cohere and "titan-embed-text" not in self.model_id:
            raise InvalidInput(
                f"Each Bedrock model takes another body, and {self.model_id!r} is not Titan Text Embeddings "
                "or Cohere Embed. Pass a function that calls it."
            )
        self.batch_size = 96 if self._is_cohere else 8
        if self._is_cohere and "-v3" in self.model_id:
            self.text_bytes = 2_048

    def send(self, client: Any, texts: list[str], is_query: bool) -> Any:
        def invoke(**fields: Any) -> Any:
            body = dumps({name: value for name, value in fields.items() if value is not None})
            return json.load(client.invoke_model(modelId=self.model_id, body=body)["body"])

        if self._is_cohere:
            task = "search_query" if is_query else "search_document"
            reply = invoke(
                texts=texts, input_type=task, embedding_types=["float"], output_dimension=self.dimensions
            )
            return reply["embeddings"]["float"]
        # Titan takes one text at a time, so a batch is that many requests at once.
        requests = [spawn(partial(invoke, inputText=text, dimensions=self.dimensions)) for text in texts]
        wait(requests)
        return [request.result()["embedding"] for request in requests]
