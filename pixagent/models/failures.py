"""Reads a provider's error for what should happen next."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pixagent.errors import FailureKind

_QUOTA = (
    r"insufficient_quota|enforced_spend_limit_reached|credit balance|billing_error|ServiceQuotaExceeded"
    r"|quotaId\W+\w*PerDay"
)
_OVERFLOW = (
    r"context_length_exceeded|exceeds the (context window|available context size)|maximum context length"
    r"|(prompt|input) is too long|input tokens exceeded|input token count.*exceeds the maximum"
    r"|too large for model with|request_too_large|payload size exceeds"
)
_FILTERED = r"\bcontent_filter\b|content_policy_violation"
# llama.cpp answers these with a 500, though they will fail again.
_LASTING = r"input is not supported|jinja"


def kind_of(message: str, status: int | None) -> FailureKind:
    """`status` is None if the connection failed."""

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, message, re.IGNORECASE))

    if status == 402 or says(_QUOTA):
        return "quota"
    if status == 413 or (status != 429 and says(_OVERFLOW)):
        return "overflow"
    if status is None or status in (408, 409, 429) or (status >= 500 and not says(_LASTING)):
        return "unavailable"
    return "refused" if says(_FILTERED) else "rejected"


def delay_in(headers: Mapping[str, str], message: str) -> float | None:
    """The seconds to wait that Retry-After asks for, as a number or a date, or that Google's body does."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    asked = re.search(r"retryDelay\W+(\d+\.?\d*)s", message)
    return float(asked[1]) if asked else None
