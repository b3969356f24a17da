"""The interface between search and any embedding model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from pixagent.errors import InvalidInput, PixagentError, ProviderError
from pixagent.messages import Json
from pixagent.models.retrying import retrying
from pixagent.redaction import scrub_error
from pixagent.values import checked_text

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"

# Every model takes a text this short, so an error that remains has another cause.
_SHORTEST_CUT = 128
# Hosted and quantised models give slightly different vectors for one text from call to call.
_SAME_MODEL = 0.98


class Embedder(ABC):
    """An embedding model. Set `name` and write `embed_batch`; `embed` does the rest.

    Raise `ProviderError` with a `kind` to say whether a failure is worth retrying.
    """

    name: str
    """The identity of the vector space. Vectors are compared only with those of the same name."""
    batch_size = 64
    batch_bytes = 250_000
    text_bytes = 8_000
    """Where a text is cut. A token is at least a byte, so this fits a model that takes 8,192 tokens."""
    max_retries = 4

    @abstractmethod
    def embed_batch(self, texts: list[str], is_query: bool) -> Any:
        """One vector for each text, in order, as anything that NumPy can make a matrix of."""

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> Vectors:
        """A float32 row for each text, of length 1, or 0 where the model gave only zeros."""
        import numpy as np

        if isinstance(texts, str):
            raise InvalidInput("embed takes a list of texts. Pass [text].")
        blocks = [block for batch in self._batches(texts) for block in self._fitted(batch, is_query)]
        if len(widths := {block.shape[1] for block in blocks}) > 1:
            raise ProviderError(f"{self.name} gave vectors of different lengths: {sorted(widths)}.")
        return np.concatenate(blocks) if blocks else np.empty((0, 0), np.float32)

    def made(self, text: str, vector: Vectors) -> bool:
        """Whether a stored vector is what this embedder gives for its text.

        A name cannot show that the model behind a function, a folder or a URL was swapped; this does.
        """
        [fresh] = self.embed([text])
        return fresh.shape == vector.shape and float(((fresh - vector) ** 2).sum()) <= 2 * (1 - _SAME_MODEL)

    def settings(self) -> Json | None:
        """What `restore_embedder` rebuilds this from, without secrets; None if nothing can."""
        return None

    def secrets(self) -> list[str]:
        """The strings to hide should an error quote them."""
        return []

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _batches(self, texts: Sequence[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for text in texts:
            data = checked_text("A text to embed", text).encode()[: self.text_bytes]
            if batch and (len(batch) == self.batch_size or size + len(data) > self.batch_bytes):
                yield batch
                batch, size = [], 0
            cut = data.decode(errors="ignore")
            batch.append(cut if cut.strip() else "(blank)")  # providers refuse blank texts
            size += len(data)
        if batch:
            yield batch

    def _fitted(self, batch: list[str], is_query: bool) -> list[Vectors]:
        """Embed a batch, halving it, and then its one text, for as long as it is too large."""
        try:
            return [self._unit_rows(retrying(self.max_retries)(self._attempt, batch, is_query), len(batch))]
        except ProviderError as error:
            if error.kind != "overflow" or (len(batch) == 1 and len(batch[0]) <= _SHORTEST_CUT):
                raise
        if half := len(batch) // 2:
            return self._fitted(batch[:half], is_query) + self._fitted(batch[half:], is_query)
        return self._fitted([batch[0][: len(batch[0]) // 2]], is_query)

    def _attempt(self, batch: list[str], is_query: bool) -> Any:
        try:
            vectors = self.embed_batch(batch, is_query)
            return list(vectors) if isinstance(vectors, Iterator) else vectors
        except Exception as error:
            scrub_error(error, self.secrets())
            if isinstance(error, PixagentError):
                raise
            raise ProviderError(f"{self.name}: {error!r}") from error

    def _unit_rows(self, vectors: Any, count: int) -> Vectors:
        import numpy as np

        wanted = f"{self.name} must give one vector of numbers for each text"
        try:
            rows = np.asarray(vectors, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ProviderError(f"{wanted}, all of one length: {error}") from error
        if rows.ndim != 2 or len(rows) != count or not rows.size:
            raise ProviderError(f"{wanted}. For a list of {count} it gave the shape {rows.shape}.")
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        if not np.isfinite(lengths).all():
            raise ProviderError(f"{wanted}, but it gave NaN or infinity.")
        unit: Vectors = (rows / np.where(lengths, lengths, 1)).astype(np.float32)
        return unit
