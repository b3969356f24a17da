"""Embedders turn texts into vectors, and rerankers score texts against a query (docs/embedders.md).

NumPy, the SDKs and the ONNX runtime are imported on first use.
"""

from pixagent.models.embedders.base import Embedder, Vectors
from pixagent.models.embedders.function import FunctionEmbedder
from pixagent.models.embedders.local import LocalEmbedder, LocalReranker
from pixagent.models.embedders.providers import BedrockEmbedder, GeminiEmbedder, OpenAIEmbedder
from pixagent.models.embedders.registry import (
    EmbedderSpec,
    Reranker,
    embedder_for,
    reranker_for,
    restore_embedder,
)

__all__ = [
    "BedrockEmbedder",
    "Embedder",
    "EmbedderSpec",
    "FunctionEmbedder",
    "GeminiEmbedder",
    "LocalEmbedder",
    "LocalReranker",
    "OpenAIEmbedder",
    "Reranker",
    "Vectors",
    "embedder_for",
    "reranker_for",
    "restore_embedder",
]
