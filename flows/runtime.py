"""The state that all flow runs in one process share: the ledger, the live config and open connections."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

import httpx
from prefect.exceptions import PrefectHTTPStatusError

from blocks.base import DeliveryContext, Destination
from blocks.config_validation import validate_config
from blocks.dependency import validate_after
from blocks.preview import preview_delivery
from blocks.registry import parse_destination
from flows.availability import PrefectAvailability
from flows.saved_blocks import fetch_saved_destination
from leadgate.config.loader import Config
from leadgate.config.reloader import LiveConfig
from leadgate.config.settings import Settings, load_settings
from leadgate.database.connection import Database
from leadgate.domain.errors import ConfigError
from leadgate.domain.rate import Rate
from leadgate.pipeline.services import BlockUnavailableError, DestinationHandle
from leadgate.pipeline.step_breaker import StepCircuitBreaker
from leadgate.routing.steps import Step
from leadgate.utils.http import HttpClient

# After this long with no response from Prefect, a delivery uses the cached copy of a saved block.
_BLOCK_LOAD_TIMEOUT_SECONDS = 5

_current_runtime: ContextVar[WorkerRuntime] = ContextVar("runtime")


@dataclass
class WorkerRuntime:
    settings: Settings
    live_config: LiveConfig
    db: Database
    http_client: HttpClient
    is_draining: bool = False
    step_breakers: dict[tuple[str, Step], StepCircuitBreaker] = field(default_factory=dict)
    prefect_availability: PrefectAvailability = field(default_factory=PrefectAvailability)
    _open_destinations: dict[str, tuple[Destination, DeliveryContext]] = field(default_factory=dict)
    # The last fetched copy of each saved block, by its "TYPE/NAME" reference.
    _block_cache: dict[str, Destination] = field(default_factory=dict)

    async def open_destination(self, config: Config, name: str) -> DestinationHandle:
        destination = await self._resolve_destination(config, name)
        if destination.after:
            self._reject_saved_block_cycle(config, name, destination.after)
        if name not in self._open_destinations or dict(self._open_destinations[name][0]) != dict(destination):
            self._open_destinations[name] = destination, DeliveryContext(name, self.db, self.http_client)
        # Keep only the context: the new `destination` is bound to the current config, whose sources may have changed.
        _, context = self._open_destinations[name]
        deliver = partial(destination.deliver_when_ready, context=context)
        return DestinationHandle(
            deliver,
            partial(destination.admit_batch, context),
            destination.sends_request_per_delivery,
            destination.redrive,
            destination.kinds,
            preview=partial(preview_delivery, destination),
            is_outdated=partial(self._is_saved_block_outdated, config.destinations[name].get("block"), destination),
        )

    def _is_saved_block_outdated(self, reference: str | None, destination: Destination) -> bool:
        return reference is not None and dict(self._block_cache.get(reference, ())) != dict(destination)

    def get_batch_rate_limits(self, names: Iterable[str | None]) -> dict[str, Rate]:
        """Return the rate limits of those of `names` that are open and send many leads in one request."""
        return {
            name: Rate.parse(destination.rate_limit)
            for name in names
            if name in self._open_destinations
            and (destination := self._open_destinations[name][0]).rate_limit
            and not destination.sends_request_per_delivery
        }

    def compute_rate_limit_delay(self, name: str | None) -> float:
        """Return the seconds for which a request of this process to the destination `name` waits for its rate limit."""
        if name not in self._open_destinations:
            return 0
        return self._open_destinations[name][1].rate_limiter.compute_delay()

    async def refresh_block_cache(self) -> None:
        """Cache every saved block, so that a rarely used one also works while Prefect is unavailable."""
        config = self.live_config.config
        for name in config.destinations:
            with suppress(ConfigError, BlockUnavailableError):
                await self._resolve_destination(config, name)

    def _reject_saved_block_cycle(self, config: Config, name: str, after: str) -> None:
        """Raise ConfigError for a cycle of `after` through saved blocks, which the config's validation cannot see."""
        saved = {
            other: block.after
            for other, table in config.destinations.items()
            if (block := self._block_cache.get(table.get("block", "")))
        }
        try:
            validate_after(config, name, saved | {name: after})
        except ValueError as error:
            raise ConfigError(f"{config.path}: destinations.{name}.{error}") from None

    async def _resolve_destination(self, config: Config, name: str) -> Destination:
        declared = parse_destination(config, name)
        if isinstance(declared, Destination):
            return declared
        if not self.prefect_availability.is_unavailable:
            try:
                async with asyncio.timeout(_BLOCK_LOAD_TIMEOUT_SECONDS):
                    self._block_cache[declared] = await fetch_saved_destination(config, name)
            except ConfigError:
                self._block_cache.pop(declared, None)
                raise
            except TimeoutError, httpx.TransportError, PrefectHTTPStatusError:
                pass
        if declared not in self._block_cache:
            raise BlockUnavailableError
        return self._block_cache[declared]


@asynccontextmanager
async def open_runtime() -> AsyncIterator[WorkerRuntime]:
    """Yield the worker's runtime, or a new one for a flow run in a separate process."""
    if runtime := _current_runtime.get(None):
        yield runtime
        return
    settings = load_settings()
    async with AsyncExitStack() as stack:
        db = await stack.enter_async_context(Database(settings.require_secret("database_url"), size=10))
        config = await LiveConfig.open(settings, db, validate_config, is_worker=True)
        runtime = WorkerRuntime(settings, config, db, await stack.enter_async_context(HttpClient()))
        stack.callback(_current_runtime.reset, _current_runtime.set(runtime))
        yield runtime
