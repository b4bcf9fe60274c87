"""The same load through Leadgate and through each peer: idle leads, a burst, then steady rates."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from bench.common import (
    POLL_INTERVAL_SECONDS,
    SOURCE_CONFIG,
    BenchmarkMetrics,
    build_api_requests,
    build_http_destination_config,
    build_signed_requests,
    create_temp_directory,
    poll_until,
    run_leadgate,
    track_peak_memory,
    wait_for_flow_runs,
)
from bench.peers import PeerInstance
from bench.steady import RequestFactory, measure_idle_latency, measure_steady_latencies
from bench.wire import StubCrmServer, send_requests
from tests.support.stack import Stack

_WARM_UP_COUNT = 10
RECORDED_RATE_METRIC = "leads/s until each has its run"


async def _measure_burst(crm: StubCrmServer, port: int, requests: dict[str, bytes], metrics: BenchmarkMetrics) -> float:
    """Add the burst's results to `metrics`, and return its start time."""
    load = await send_requests(port, list(requests.values()))
    metrics["acknowledgements/s"], metrics["acknowledgement p99, ms"] = (load.requests_per_second, load.p99_ms)
    metrics["leads/s to the CRM"] = len(requests) / (await crm.wait_for_emails(requests) - load.started_at)
    return load.started_at


def _count_full_runs(stack: Stack) -> int:
    return len(stack.execute_sql("SELECT FROM events WHERE flow_run_id IS NOT NULL AND batch_run_id IS NULL"))


async def measure_leadgate(event_count: int, steady_rates: Sequence[int]) -> BenchmarkMetrics:
    crm = StubCrmServer()
    with run_leadgate(build_http_destination_config(await crm.start())) as stack:
        build_requests: RequestFactory = partial(build_api_requests, token=stack.token)
        metrics = await measure_idle_latency(crm, stack.port, build_requests)
        async with track_peak_memory([stack.process], metrics):
            started_at = await _measure_burst(crm, stack.port, build_requests(event_count), metrics)
            metrics[RECORDED_RATE_METRIC] = event_count / (await wait_for_flow_runs(stack) - started_at)
        metrics |= await measure_steady_latencies(
            crm, stack.port, build_requests, steady_rates, partial(_count_full_runs, stack)
        )
        await wait_for_flow_runs(stack)
        assert len(stack.execute_sql("SELECT FROM events WHERE status = 'delivered'")) == len(crm.receive_times)
        assert not stack.find_run_state_mismatches()
    return metrics


async def measure_peer(
    run_peer: Callable[[Path, str], AbstractContextManager[PeerInstance]], event_count: int, steady_rates: Sequence[int]
) -> BenchmarkMetrics:
    crm = StubCrmServer()
    crm_url = await crm.start()
    with create_temp_directory() as directory, run_peer(directory, crm_url) as peer:
        build_requests: RequestFactory = partial(build_api_requests, token="unchecked", path=peer.webhook_path)
        metrics = await measure_idle_latency(crm, peer.port, build_requests)
        async with track_peak_memory(peer.processes, metrics):
            started_at = await _measure_burst(crm, peer.port, build_requests(event_count), metrics)
            ended_at = await poll_until(
                lambda: peer.count_delivered() == len(crm.receive_times), interval_seconds=POLL_INTERVAL_SECONDS
            )
        metrics[RECORDED_RATE_METRIC] = event_count / (ended_at - started_at)
        return metrics | await measure_steady_latencies(crm, peer.port, build_requests, steady_rates)


async def measure_fan_out(event_count: int) -> BenchmarkMetrics:
    """Measure a burst of signed webhooks that each go to three destinations."""
    crms = {name: StubCrmServer() for name in ("first", "second", "third")}
    tables = [build_http_destination_config(await crm.start(), name) for name, crm in crms.items()]
    with run_leadgate(f"{SOURCE_CONFIG}destination = {list(crms)}\n{''.join(tables)}") as stack:
        for email, request in build_signed_requests(_WARM_UP_COUNT).items():
            await send_requests(stack.port, [request], connection_count=1)
            await crms["first"].wait_for_emails([email])
        requests = build_signed_requests(event_count)
        load = await send_requests(stack.port, list(requests.values()))
        ended_at = max([await crm.wait_for_emails(requests) for crm in crms.values()])
    return {
        "signed webhooks acknowledged/s": load.requests_per_second,
        "calls/s to three destinations": len(crms) * event_count / (ended_at - load.started_at),
    }
