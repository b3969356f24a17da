"""ONNX models that run in this process, by fastembed.

The files come from Hugging Face's own client and cache, or from a folder. fastembed is only ever given
a path, so it downloads nothing itself.
"""

import json
import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pixagent.errors import InvalidInput, ProviderError
from pixagent.extras import needs
from pixagent.messages import Json
from pixagent.models.embedders.base import Embedder

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
DEFAULT_RERANKER = "Xenova/ms-marco-MiniLM-L-6-v2"
_MODEL_FILES = ("onnx/model.onnx", "model.onnx")
_POOLINGS = {"pooling_mode_cls_token": "CLS", "pooling_mode_lasttoken": "LAST_TOKEN"}
_loading = threading.Lock()


class LocalEmbedder(Embedder):
    """An embedding model in ONNX form.

    Args:
        model_id: Its id on Hugging Face, or a folder that holds it.
        query_prefix: What the model wants ahead of a query, such as "query: ".
        text_prefix: What it wants ahead of a stored text, such as "passage: ".
    """

    def __init__(
        self, model_id: str | Path = DEFAULT_EMBEDDER, *, query_prefix: str = "", text_prefix: str = ""
    ) -> None:
        self.model_id = _located(model_id)
        self.query_prefix, self.text_prefix = query_prefix, text_prefix
        self.name = f"local/{self.model_id}" + (f" {text_prefix!r}" if text_prefix else "")

    def embed_batch(self, texts: list[str], is_query: bool) -> Any:
        with _loading:
            model = _embedding_model(self.model_id, os.getpid())
        if is_query:
            return model.query_embed([self.query_prefix + text for text in texts])
        return model.passage_embed([self.text_prefix + text for text in texts])

    def settings(self) -> Json:
        settings = {name: getattr(self, name) for name in ("model_id", "query_prefix", "text_prefix")}
        return {name: value for name, value in settings.items() if value}


class LocalReranker:
    """A cross-encoder in ONNX form, given by its id on Hugging Face or by a folder."""

    def __init__(self, model_id: str | Path = DEFAULT_RERANKER) -> None:
        self.model_id = _located(model_id)

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        with _loading:
            model = _reranking_model(self.model_id, os.getpid())
        return list(model.rerank(query, list(texts)))

    def __repr__(self) -> str:
        return f"LocalReranker({self.model_id!r})"


def _located(model_id: str | Path) -> str:
    path = Path(model_id).expanduser()
    return str(path.resolve() if path.is_dir() else model_id)


@cache
def _embedding_model(model_id: str, pid: int) -> Any:
    """One for each process, since the runtime's threads do not survive a fork."""
    with needs("local"):
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

    listed = _listed(TextEmbedding, model_id)
    folder = _folder(model_id, listed)
    if not listed:
        pooling, source = PoolingType[_pooling(folder)], ModelSource(hf=model_id)
        TextEmbedding.add_custom_model(model_id, pooling, False, source, 0, _model_file(folder))
    return TextEmbedding(model_id, cache_dir=str(folder), specific_model_path=str(folder))


@cache
def _reranking_model(model_id: str, pid: int) -> Any:
    with needs("local"):
        from fastembed.common.model_description import ModelSource
        from fastembed.rerank.cross_encoder import TextCrossEncoder

    listed = _listed(TextCrossEncoder, model_id)
    folder = _folder(model_id, listed)
    if not listed:
        TextCrossEncoder.add_custom_model(model_id, ModelSource(hf=model_id), _model_file(folder))
    return TextCrossEncoder(model_id, cache_dir=str(folder), specific_model_path=str(folder))


def _listed(runner: Any, model_id: str) -> Json | None:
    """What fastembed knows of a model."""
    models = runner.list_supported_models()
    return next((model for model in models if model["model"].lower() == model_id.lower()), None)


def _folder(model_id: str, listed: Json | None) -> Path:
    """Where the model's files are. The hub is asked only if the cache lacks some."""
    from huggingface_hub import snapshot_download

    if Path(model_id).is_absolute() and Path(model_id).is_dir():
        return Path(model_id)
    repository = listed["sources"]["hf"] if listed else model_id
    weights = [listed["model_file"], *listed["additional_files"]] if listed else _MODEL_FILES
    patterns = ["*.json", *weights, *(f"{name}_data" for name in weights)]
    failure = None
    for is_offline in (True, False):
        try:
            folder = Path(snapshot_download(repository, allow_patterns=patterns, local_files_only=is_offline))
        except Exception as error:
            failure = error
            continue
        needed = [any((folder / name).exists() for name in weights), (folder / "tokenizer.json").exists()]
        if all(needed) or not is_offline:
            return folder
    raise ProviderError(
        f"{model_id} is not a folder, and could not be downloaded from Hugging Face: {failure}"
    ) from failure


def _model_file(folder: Path) -> str:
    for name in _MODEL_FILES:
        if (folder / name).exists():
            return name
    raise InvalidInput(f"{folder} has no {' or '.join(_MODEL_FILES)}. Use an ONNX export of the model.")


def _pooling(folder: Path) -> str:
    """How the model's tokens become one vector, as sentence-transformers records it."""
    path = folder / "1_Pooling" / "config.json"
    config = json.loads(path.read_bytes()) if path.exists() else {}
    return next((pooling for key, pooling in _POOLINGS.items() if config.get(key)), "MEAN")
