"""The dependencies that the worker process provides to the pipeline."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from leadgate.config.loader import Config
from leadgate.config.reloader import LiveConfig
from leadgate.database.connection import Database
from leadgate.domain.delivery import Delivery
from leadgate.domain.errors import format_redacted_error
from leadgate.domain.lead import EventKind
from leadgate.domain.outcome import DeliveryError, Outcome, OutcomeKind
from leadgate.pipeline.step_breaker import StepCircuitBreaker
from leadgate.routing.steps import Step
lazy from leadgate.utils.http import HttpClient


@dataclass(frozen=True)
class DestinationHandle:
    """The members of a destination's block that the pipeline uses. `blocks/base.py` documents them."""

    deliver: Callable[[Sequence[Delivery]], Awaitable[list[Outcome]]]
    admit_batch: Callable[[], AbstractAsyncContextManager[int]]
    sends_request_per_delivery: bool
    redrive: bool | None
    kinds: Sequence[EventKind] | None = None
    preview: Callable[[Delivery], dict[str, Any]] = lambda _: {}
    # Whether its saved block has been edited or deleted since it was opened.
    is_outdated: Callable[[], bool] = lambda: False


class BlockUnavailableError(Exception):
    """The destination is a saved block that is not cached, and Prefect is unavailable."""


class PipelineServices(Protocol):
    db: Database
    live_config: LiveConfig
    http_client: HttpClient
    # Set on SIGTERM: requests in flight finish, and no new ones start.
    is_draining: bool
    # By source name and step.
    step_breakers: dict[tuple[str, Step], StepCircuitBreaker]

    async def open_destination(self, config: Config, name: str) -> DestinationHandle:
        """May raise `ConfigError` or `BlockUnavailableError`."""


def classify_exception(error: Exception) -> Outcome:
    if isinstance(error, DeliveryError):
        return error.outcome
    return Outcome(OutcomeKind.RETRYABLE, format_redacted_error(error))
