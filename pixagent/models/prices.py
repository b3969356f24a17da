"""What tokens cost."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from pixagent.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens. Cache reads and writes cost as much as input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def of(self, usage: Usage) -> float:
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return (
            fresh * self.input
            + usage.cached_tokens * (self.input if self.cache_read is None else self.cache_read)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


def listed_cost(url: str | None, vendor: str | None, model_id: str, usage: Usage) -> float | None:
    """The cost by the list that genai-prices ships: that of whoever it knows at `url`, else `vendor`'s."""
    import genai_prices

    listing = _listing(url, vendor, model_id)
    if listing is None:
        return None
    provider, model = listing
    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(model.calc_price(counts, provider).total_price)
    except ValueError:  # the server's counts do not add up
        return None


@cache
def _listing(url: str | None, vendor: str | None, model_id: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    with suppress(LookupError):
        vendor = snapshot.find_provider(None, None, url).id
    with suppress(LookupError):
        return snapshot.find_provider_model(model_id, None, vendor, None) if vendor else None
    return None
