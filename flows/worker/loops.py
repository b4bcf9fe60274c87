"""The worker: one process that runs every flow and synchronizes Prefect with the ledger."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from uuid import uuid4

import httpx
import uvloop
from prefect.client.orchestration import PrefectClient

from flows.names import LEAD_FLOW_NAME, PULL_FLOW_NAME
from flows.prefect_compat.engine import open_shared_client
from flows.runtime import WorkerRuntime, open_runtime
from flows.worker import scheduled_runs
from flows.worker.deployments import DeploymentManager
from flows.worker.dispatcher import Dispatcher
from flows.worker.orphans import finalize_orphaned_runs, finalize_orphaned_tasks
from flows.worker.pull_schedule import PullSchedule
from flows.worker.recorder import record_run_page
from flows.worker.runner import ClaimRunner
from flows.worker.task_registry import TaskRegistry
from leadgate.database import leases
from leadgate.domain.errors import LedgerUnavailableError
from leadgate.forms.recording import record_queued_observations
from leadgate.monitoring.alerts import notification
from leadgate.monitoring.alerts.heartbeat import call_heartbeat_url
from leadgate.pipeline.form_backfill import backfill_forms
from leadgate.queue import backlogs, replays, workers
from leadgate.queue.reaper import ClaimReaper
from leadgate.reports.counting import fold_all_counters
from leadgate.search.indexing import index_queued_events, reindex_stored_leads
from leadgate.utils.garbage_collection import tune_garbage_collector
from leadgate.utils.task_groups import run_in_background, run_periodically

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 20
# During a backlog the recorder writes one page in this interval, so that delivery has priority.
_RECORDER_BACKLOG_INTERVAL_SECONDS = 15


class Worker:
    def __init__(self, runtime: WorkerRuntime, client: PrefectClient) -> None:
        self._id = uuid4()
        self._runtime = runtime
        self._db = runtime.db
        self._client = client
        self._task_registry = TaskRegistry()
        self._deployments = DeploymentManager(client, runtime.db, runtime.prefect_availability)
        runner = ClaimRunner(runtime, client, self._deployments, self._task_registry)
        self._dispatcher = Dispatcher(runtime, self._task_registry, runner.run_claim)
        self._claim_reaper = ClaimReaper(runtime.db)
        self._recorded_at = time.monotonic()
        self._has_reached_prefect = False
        self._has_backfilled_forms = False

    async def run(self, stop_event: threading.Event, on_ready: Callable[[], None]) -> None:
        client, db, dispatcher, deployments = self._client, self._db, self._dispatcher, self._deployments
        start_requested = partial(scheduled_runs.start_requested_runs, client, deployments, self._task_registry)
        heartbeat = partial(scheduled_runs.send_heartbeat, client)
        pull_schedule = PullSchedule(self._runtime, client)
        sync_schedule = self._wrap_prefect_job(
            lambda: pull_schedule.sync_deployment_schedule(deployments.ids_by_name[PULL_FLOW_NAME])
        )
        jobs: list[tuple[str, float, Callable[[], Awaitable[object]]]] = [
            ("listen for events", 0, partial(backlogs.listen_for_pending_work, db, dispatcher.wake)),
            ("dispatch", 0, self._dispatch),
            ("maintain the ledger", 1, self._run_ledger_maintenance),
            ("end expired claims", 1, self._end_expired_claims),
            ("fold counters", 1, partial(fold_all_counters, db)),
            ("index events", 1, partial(index_queued_events, db)),
            ("reindex leads", 60, partial(reindex_stored_leads, db)),
            ("record forms", 1, partial(record_queued_observations, db)),
            ("send alerts", 2, self._send_alerts),
            ("call heartbeat_url", 5, self._call_heartbeat_url),
            ("reach Prefect", 0.2, partial(self._check_prefect, on_ready)),
            ("start requested runs", 2, self._wrap_prefect_job(start_requested)),
            ("send a heartbeat", scheduled_runs.HEARTBEAT_INTERVAL_SECONDS, self._wrap_prefect_job(heartbeat)),
            ("cache saved blocks", 5, self._wrap_prefect_job(self._runtime.refresh_block_cache)),
            ("sync pull cursors", 1, pull_schedule.sync_pull_cursors),
            ("schedule pulls", 1, sync_schedule),
            ("record runs", 1, self._wrap_prefect_job(self._record_flow_runs)),
            ("end orphaned runs", 10, self._wrap_prefect_job(partial(finalize_orphaned_runs, client, db))),
            ("end orphaned tasks", 20, self._wrap_prefect_job(partial(finalize_orphaned_tasks, client))),
        ]
        async with run_in_background(*(run_periodically(*job) for job in jobs)):
            await asyncio.to_thread(stop_event.wait)
            self._runtime.is_draining = True
        await self._task_registry.drain(DRAIN_TIMEOUT_SECONDS)
        with suppress(LedgerUnavailableError):
            await workers.deregister_worker(db, self._id)

    async def _dispatch(self) -> None:
        # The first lead after an upgrade may already have a renamed question.
        if not self._has_backfilled_forms:
            # Only an outage repeats the backfill: any other error must not keep leads from being dispatched.
            self._has_backfilled_forms = True
            try:
                await backfill_forms(self._db, self._runtime.live_config.config)
            except LedgerUnavailableError:
                self._has_backfilled_forms = False
                raise
        await self._dispatcher.dispatch()

    def _wrap_prefect_job(self, job: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[None]]:
        async def run_when_ready() -> None:
            await self._deployments.wait_until_ready()
            try:
                await job()
            except httpx.HTTPError as error:
                self._deployments.mark_unready(error)
                raise

        return run_when_ready

    async def _check_prefect(self, on_ready: Callable[[], None]) -> None:
        try:
            await self._deployments.check_readiness()
        except httpx.ConnectError:
            if self._runtime.prefect_availability.is_starting:
                return
            raise
        if not self._has_reached_prefect:
            await scheduled_runs.send_heartbeat(self._client)
            self._has_reached_prefect = True
            on_ready()

    async def _run_ledger_maintenance(self) -> None:
        await workers.record_worker_heartbeat(self._db, self._id, self._runtime.prefect_availability.outage_seconds)
        await replays.enqueue_due_redrives(self._db)
        await leases.delete_expired_leases(self._db)

    async def _end_expired_claims(self) -> None:
        if await self._claim_reaper.end_expired_claims():
            self._dispatcher.wake()

    async def _record_flow_runs(self) -> None:
        while self._should_defer_recording():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        async with leases.try_hold_leases(self._db, "recorder") as is_acquired:
            while is_acquired and not self._should_defer_recording():
                deployment_id = self._deployments.ids_by_name[LEAD_FLOW_NAME]
                recorded_count = await record_run_page(self._client, self._db, self._runtime.settings, deployment_id)
                self._recorded_at = time.monotonic()
                if recorded_count < 50:
                    return

    def _should_defer_recording(self) -> bool:
        has_recorded_recently = time.monotonic() - self._recorded_at < _RECORDER_BACKLOG_INTERVAL_SECONDS
        return has_recorded_recently and self._dispatcher.has_backlog

    async def _call_heartbeat_url(self) -> None:
        runtime = self._runtime
        if runtime.live_config.config.alerts.heartbeat_url:
            # `refresh` raises if this worker has stopped delivering because of its config.
            await call_heartbeat_url(self._db, runtime.live_config.refresh(), runtime.http_client)

    async def _send_alerts(self) -> None:
        runtime = self._runtime
        try:
            await notification.send_incident_alerts(
                self._db,
                runtime.live_config.config,
                runtime.settings,
                has_prefect_responded=runtime.prefect_availability.has_responded,
            )
        except notification.AlertNotSentError:
            await asyncio.sleep(30)
            raise


async def _run_worker_async(stop_event: threading.Event, on_ready: Callable[[], None]) -> None:
    async with open_runtime() as runtime:
        config = runtime.live_config.config
        routes = (f"{name} -> {', '.join(config.list_reachable_destinations(name))}" for name in config.routes)
        log.info("Routes: %s.", "; ".join(routes))
        async with runtime.live_config.sync_in_background(runtime.db), open_shared_client() as client:
            await Worker(runtime, client).run(stop_event, on_ready)


def run_worker(on_ready: Callable[[], None]) -> None:
    """Run until SIGTERM or SIGINT, then drain."""
    tune_garbage_collector()
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    # On the main thread, Prefect's engine would install its own SIGTERM handler and abort the active runs.
    with ThreadPoolExecutor(1, "worker") as executor:
        executor.submit(uvloop.run, _run_worker_async(stop_event, on_ready)).result()
