"""Which failed requests are worth sending again, and after how long."""

import time
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential_jitter

from pixagent.errors import ProviderError

LONGEST_WAIT = 60
_backoff = wait_exponential_jitter(initial=0.5, max=8, jitter=0.25)


def retrying(
    max_retries: int,
    sleep: Callable[[float], None] | None = None,
    is_too_late: Callable[[], bool] = lambda: False,
) -> Retrying:
    """The one policy: `retrying(4)(send, body)`. A caller that may not block gives its own `sleep`."""
    worth_it = retry_if_exception(lambda error: _may_pass(error) and not is_too_late())
    return Retrying(sleep or time.sleep, stop_after_attempt(max_retries + 1), _pause, worth_it, reraise=True)


def _may_pass(error: BaseException) -> bool:
    return (
        isinstance(error, ProviderError)
        and error.kind in ("unavailable", "malformed")
        and (error.retry_after or 0) <= LONGEST_WAIT
    )


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
    return _backoff(state) if asked is None else max(float(asked), 0)
