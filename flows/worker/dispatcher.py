"""The dispatcher, which claims due work: one lead for each run while there is capacity, and otherwise all that wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from flows.runtime import WorkerRuntime
from flows.worker.pacing import RunPacer
from flows.worker.slots import AcquiredSlots, ConcurrencyLimiter, SlotKind
from flows.worker.task_registry import TaskRegistry
from leadgate.config.loader import Config
from leadgate.pipeline.claim_processor import ClaimProcessor
from leadgate.queue import claims, pauses, replays
from leadgate.queue.backlogs import QueueBacklog, QueueKey, fetch_queue_backlogs
from leadgate.queue.tables import ISOLATED_LANE

BATCH_SIZE = 1000
# A run that starts with this many due rows takes a bulk slot, and defers the recorder.
BULK_ROW_COUNT = 40
# A backlog lasts this long after a bulk run starts, which covers the pause before the next one.
_BACKLOG_HOLD_SECONDS = 0.75
_POLL_INTERVAL_SECONDS = 1.0


class Dispatcher:
    def __init__(
        self,
        runtime: WorkerRuntime,
        task_registry: TaskRegistry,
        run_claim: Callable[[ClaimProcessor], Awaitable[None]],
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._task_registry = task_registry
        self._run_claim = run_claim
        self._config: Config | None = None
        self._wake_event = asyncio.Event()
        self._limiter = ConcurrencyLimiter(on_release=self.wake)
        self._pacer = RunPacer()
        self._backlog_ends_at = 0.0

    @property
    def has_backlog(self) -> bool:
        return self._limiter.has_bulk_runs or time.monotonic() < self._backlog_ends_at

    def wake(self) -> None:
        self._wake_event.set()

    def _schedule_wake(self, delay_seconds: float) -> None:
        if delay_seconds < _POLL_INTERVAL_SECONDS:
            asyncio.get_running_loop().call_later(delay_seconds, self.wake)

    async def dispatch(self) -> None:
        """Wait for a notification or the poll interval, then start the runs for which there is capacity."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                await self._wake_event.wait()
        self._wake_event.clear()
        config = self._runtime.live_config.refresh()
        if config is not self._config:
            await pauses.sync_destinations_with_config(self._db, config.destination_digests)
            self._config = config
        backlogs = await self._fetch_due_backlogs(config)
        paused = await pauses.fetch_destination_pauses(self._db) if backlogs else {}
        for backlog in backlogs:
            if backlog.destination is None:
                await self._dispatch_extraction(config, backlog, paused)
            elif backlog.destination not in paused:
                await self._dispatch_delivery(config, backlog)
        for pause in paused.values():
            paused_backlogs = [backlog for backlog in backlogs if backlog.destination == pause.name]
            if paused_backlogs and pause.is_probe_due and await pauses.try_acquire_probe(self._db, pause.name):
                self._task_registry.start_task(self._probe_destination(config, pause, paused_backlogs))
        if backlogs:
            await asyncio.sleep(self._compute_round_delay(backlogs))

    def _compute_round_delay(self, backlogs: list[QueueBacklog]) -> float:
        """Return the seconds between two rounds. A burst notifies hundreds of times a second."""
        if self._pacer.count_tokens({}) >= 1 or not self._runtime.settings.batching:
            return 0.05 if self.has_backlog else 0.02
        batch_delay = min(self._pacer.compute_batch_delay(backlog.queue, {}) for backlog in backlogs)
        return min(max(batch_delay, 0.02), 0.1)

    async def _fetch_due_backlogs(self, config: Config) -> list[QueueBacklog]:
        """Return the queues with due rows. Deliveries that an outdated config routed are requeued for extraction."""
        due = []
        for backlog in await fetch_queue_backlogs(self._db, BULK_ROW_COUNT):
            if backlog.source not in config.routes:
                continue
            if backlog.config_digest not in (None, config.source_digests[backlog.source]):
                await replays.requeue_backlog_for_extraction(self._db, backlog)
            elif backlog.due_count:
                due.append(backlog)
        return due

    async def _dispatch_extraction(
        self, config: Config, backlog: QueueBacklog, paused: dict[str, pauses.DestinationPause]
    ) -> None:
        """Start a run that extracts events and sends them to the destinations that have capacity."""
        queue, kind = backlog.queue, self._choose_slot_kind(backlog)
        delivery_queues = [
            queue._replace(destination=name)
            for name in config.list_reachable_destinations(queue.source)
            if name not in paused
        ]
        available = [candidate for candidate in delivery_queues if self._has_capacity(candidate, kind)]
        # While every destination is busy, extracting early would only cost each lead a second run. A source with a
        # CAPTCHA cannot wait, since its tokens would expire.
        can_wait = delivery_queues and not available and queue.source not in config.captchas
        if can_wait or not self._has_capacity(queue, kind):
            return
        limit = self._choose_claim_limit(backlog, available)
        if limit and (claim := await claims.claim_events(self._db, queue, limit)):
            self._start_run(config, claim, backlog, [queue, *available], kind)

    async def _dispatch_delivery(self, config: Config, backlog: QueueBacklog) -> None:
        kind = self._choose_slot_kind(backlog)
        limit = self._has_capacity(backlog.queue, kind) and self._choose_claim_limit(backlog, [backlog.queue])
        if limit and (claim := await claims.claim_deliveries(self._db, backlog, limit)):
            self._start_run(config, claim, backlog, [backlog.queue], kind)

    def _can_batch(self, queue: QueueKey) -> bool:
        return self._runtime.settings.batching and queue.lane != ISOLATED_LANE

    def _choose_slot_kind(self, backlog: QueueBacklog) -> SlotKind:
        return "bulk" if self._can_batch(backlog.queue) and backlog.due_count >= BULK_ROW_COUNT else "regular"

    def _has_capacity(self, queue: QueueKey, kind: SlotKind) -> bool:
        # Another small run would only lengthen the wait for the rate limit. Leads that wait here share their calls.
        delay_seconds = self._runtime.compute_rate_limit_delay(queue.destination)
        if kind == "regular" and delay_seconds and self._limiter.has_runs(queue):
            self._schedule_wake(delay_seconds)
            return False
        # While the bulk slots are taken, the next leads accumulate for one.
        return self._limiter.has_capacity(queue, kind) and self._limiter.has_capacity(queue, "bulk")

    def _choose_claim_limit(self, backlog: QueueBacklog, delivery_queues: list[QueueKey]) -> int:
        """Return 1 if each due lead can start its own run at once, else the size of a batch, or 0 if that must wait."""
        rates = self._runtime.get_batch_rate_limits(queue.destination for queue in delivery_queues)
        has_room = backlog.due_count <= self._pacer.count_tokens(rates) and not any(
            self._runtime.compute_rate_limit_delay(queue.destination) for queue in delivery_queues
        )
        if has_room or not self._can_batch(backlog.queue):
            return 1
        if delay_seconds := self._pacer.compute_batch_delay(backlog.queue, rates):
            self._schedule_wake(delay_seconds)
            return 0
        return BATCH_SIZE

    def _start_run(
        self, config: Config, claim: claims.Claim, backlog: QueueBacklog, slot_queues: list[QueueKey], kind: SlotKind
    ) -> None:
        names = [queue.destination for queue in slot_queues if queue.destination]
        slots = self._limiter.acquire_slots(slot_queues, kind)
        if kind == "bulk":
            self._backlog_ends_at = time.monotonic() + _BACKLOG_HOLD_SECONDS
        on_start = self._pacer.record_claim(backlog.queue, self._runtime.get_batch_rate_limits(names))
        processor = ClaimProcessor(self._runtime, config, claim, names, slots.release, on_start)
        self._task_registry.start_task(self._run_and_release_slots(processor, slots))
        # Each round starts one run for each queue, so that the start of a burst is batched too.
        if backlog.due_count > len(claim.events):
            self.wake()

    async def _run_and_release_slots(self, processor: ClaimProcessor, slots: AcquiredSlots) -> None:
        try:
            await self._run_claim(processor)
        finally:
            slots.release_all()

    async def _probe_destination(
        self, config: Config, pause: pauses.DestinationPause, paused_backlogs: list[QueueBacklog]
    ) -> None:
        try:
            if selection := await pauses.select_probe_events(self._db, pause, paused_backlogs):
                backlog, ids = selection
                ids = ids[:1] if backlog.lane == ISOLATED_LANE else ids
                if claim := await claims.claim_deliveries(self._db, backlog, len(ids), ids):
                    await self._run_claim(ClaimProcessor(self._runtime, config, claim, [pause.name]))
        finally:
            await pauses.end_probe(self._db, pause.name)
            self.wake()
