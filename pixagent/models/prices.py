"""What tokens cost."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from pixagent.errors import InvalidInput
from pixagent.extras import importing
from pixagent.messages import Json, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens. Cache reads and writes cost as much as input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        rates = (self.input, self.output, self.cache_read or 0, self.cache_write or 0)
        if not all(isinstance(rate, int | float) and 0 <= rate < math.inf for rate in rates):
            raise InvalidInput(f"Each price must be an int or float of 0 or more; got {self}.")

    def of(self, usage: Usage) -> float:
        """What these tokens cost, in US dollars."""
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return (
            fresh * self.input
            + usage.cached_tokens * (self.input if self.cache_read is None else self.cache_read)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


def price_from(price: Price | Json | None) -> Price | None:
    try:
        return price if price is None or isinstance(price, Price) else Price(**price)
    except TypeError:
        raise InvalidInput(f"price must be a Price(input=..., output=...), not {price!r}.") from None


def listed_cost(url: str | None, vendor: str | None, model_id: str, usage: Usage) -> float | None:
    """The cost by the list that genai-prices ships: that of whoever it knows at `url`, else `vendor`'s.

    The library's own sum checks its whole registry of units on each call, which takes a tenth of a
    turn. This is that sum for the four kinds of token that `Usage` counts.
    """
    fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    listing = _listing(url, vendor, model_id)
    if listing is None or fresh < 0:
        return None
    prices = vars(listing.get_prices(datetime.now(UTC)))

    def rate(name: str, otherwise: Decimal = Decimal(0)) -> Decimal:
        price = prices.get(name)
        if price is None or isinstance(price, Decimal):
            return otherwise if price is None else price
        reached = [tier.price for tier in price.tiers if usage.input_tokens > tier.start]
        return Decimal(reached[-1] if reached else price.base)

    input_rate = rate("input_mtok")
    per_million = (
        fresh * input_rate
        + usage.cached_tokens * rate("cache_read_mtok", input_rate)
        + usage.cache_write_tokens * rate("cache_write_mtok", input_rate)
        + usage.output_tokens * rate("output_mtok")
        + 1000 * rate("requests_kcount")
    )
    return float(per_million / 1_000_000)


@cache
def _listing(url: str | None, vendor: str | None, model_id: str) -> "ModelInfo | None":
    if vendor is None and not (url or "").startswith("https://"):
        return None
    with importing():
        from genai_prices.data_snapshot import get_snapshot

        listed = get_snapshot()
    with suppress(LookupError):
        vendor = listed.find_provider(None, None, url).id
    with suppress(LookupError):
        return listed.find_provider_model(model_id, None, vendor, None)[1] if vendor else None
    return None
