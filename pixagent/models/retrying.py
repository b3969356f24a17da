"""Which failed requests are worth sending again, and after how long."""

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential_jitter

from pixagent.errors import ProviderError

LONGEST_WAIT = 60
_backoff = wait_exponential_jitter(initial=0.5, max=8, jitter=0.25)


def retrying(max_retries: int) -> Retrying:
    """For a blocking request outside a turn: `retrying(4)(send, body)`."""
    attempts = stop_after_attempt(max_retries + 1)
    return Retrying(stop=attempts, wait=pause, retry=retry_if_exception(may_pass), reraise=True)


def may_pass(error: BaseException) -> bool:
    return (
        isinstance(error, ProviderError)
        and error.kind in ("unavailable", "malformed")
        and (error.retry_after or 0) <= LONGEST_WAIT
    )


def pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
    return _backoff(state) if asked is None else max(float(asked), 0)
