"""The sequence of the three stages for one claim. A single lead is a batch of one.

Prefect tasks wrap the stages, which run directly while Prefect is unavailable. A retried stage repeats only its
unfinished work.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import UUID

from leadgate.config.loader import Config
from leadgate.domain.errors import LedgerUnavailableError, format_redacted_error
from leadgate.pipeline import retries
from leadgate.pipeline.delivery_stage import DeliveryExecutor
from leadgate.pipeline.normalize_stage import ExtractionExecutor
from leadgate.pipeline.retries import RetryableStageError, RunTaskFunction, StageError, run_with_retries
from leadgate.pipeline.services import PipelineServices
from leadgate.queue import claims, flow_runs
from leadgate.queue.attempts import AttemptResult
from leadgate.utils.task_groups import raise_if_cancelled, run_in_background

log = logging.getLogger(__name__)

STATUS_REFRESH_INTERVAL_SECONDS = 3


class PipelineStages(NamedTuple):
    normalize: Callable[[], Awaitable[None]]
    crm_upsert: Callable[[str], Awaitable[None]]
    update_status: Callable[[], Awaitable[None]]


class ClaimProcessor:
    """Runs the stages for `claim`, sending to `destinations` and queueing deliveries to any others.

    `on_done` is called with each destination as soon as the run has finished with it, and with None after extraction.
    """

    def __init__(
        self,
        services: PipelineServices,
        config: Config,
        claim: claims.Claim,
        destinations: Collection[str],
        on_done: Callable[[str | None], None] = lambda _: None,
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        self.claim = claim
        self.has_started = False
        self.ended_at: float | None = None
        self._db = services.db
        self._on_start, self._on_done = on_start, on_done
        self._run_id: UUID | None = None
        self._extraction_executor = ExtractionExecutor(
            services, config, claim, destinations, self._release_destinations
        )
        self._delivery_executors = {name: DeliveryExecutor(services, config, claim, name) for name in destinations}

    async def run(self, stages: PipelineStages, run_id: UUID | None, role: flow_runs.FlowRunRole | None) -> None:
        """Run `stages` once. A failed stage does not end the run, since finished events still need their status."""
        if self.has_started:
            return
        self.has_started, self._run_id = True, run_id
        self._on_start()
        try:
            await flow_runs.attach_flow_run(self._db, self.claim, run_id, role)
            routed = {self.claim.queue.destination}
            if self.claim.queue.destination is None:
                with suppress(StageError):
                    await stages.normalize()
                self._on_done(None)
                routed = {*self._extraction_executor.claimed_destinations}
            async with run_in_background(self._refresh_statuses_periodically()):
                await asyncio.gather(
                    *(self._run_delivery_stage(stages, name, name in routed) for name in self._delivery_executors)
                )
            with suppress(RetryableStageError):
                await stages.update_status()
        finally:
            self.ended_at = time.monotonic()

    async def run_without_prefect(self) -> None:
        stages = (self.extract_events, self.deliver_to_destination, self.update_status)
        await self.run(PipelineStages(*(partial(run_with_retries, stage) for stage in stages)), None, None)

    async def _run_delivery_stage(self, stages: PipelineStages, destination: str, is_routed: bool) -> None:
        if is_routed:
            with suppress(StageError):
                await stages.crm_upsert(destination)
        self._on_done(destination)

    async def _refresh_statuses_periodically(self) -> None:
        """Make the finished events of a long batch visible before its `update_status`."""
        while len(self.claim.events) > 1:
            await asyncio.sleep(STATUS_REFRESH_INTERVAL_SECONDS)
            await self._refresh_statuses()
            raise_if_cancelled()

    async def _refresh_statuses(self) -> None:
        with suppress(LedgerUnavailableError):
            await claims.recompute_event_statuses(self._db, self.claim.event_ids)

    def _release_destinations(self) -> None:
        for destination in self._delivery_executors:
            self._on_done(destination)

    async def extract_events(self, run_step: RunTaskFunction = lambda _, step: run_with_retries(step)) -> None:
        await self._run_attempt(self._extraction_executor.run_attempt(self._run_id, run_step))

    async def deliver_to_destination(self, destination: str) -> None:
        await self._run_attempt(self._delivery_executors[destination].run_attempt(self._run_id))

    async def update_status(self) -> None:
        await self._await_with_redacted_errors(claims.recompute_event_statuses(self._db, self.claim.event_ids))

    async def _run_attempt(self, attempt: Awaitable[Sequence[AttemptResult]]) -> None:
        results = await self._await_with_redacted_errors(attempt)
        if retries.filter_retryable(results):
            # Make the attempt count and the error visible in the event's status during the retry delay.
            await self._refresh_statuses()
        retries.raise_for_results(results)

    async def _await_with_redacted_errors[Value](self, stage: Awaitable[Value]) -> Value:
        """Await `stage`, redacting any error and dropping its chain, since Prefect stores what a task raises."""
        try:
            return await stage
        except Exception as error:
            description = format_redacted_error(error)
            if not isinstance(error, LedgerUnavailableError):
                log.error("A run failed: %s", description)
                self.claim.has_crashed = True
        raise RetryableStageError(description)
