"""Latency from POST to destination at steady rates. The load is an open loop: no request waits for another."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from statistics import median, quantiles

from bench.common import BenchmarkMetrics
from bench.wire import StubCrmServer, send_at_rate

STEADY_RATES = (1, 2, 5, 10, 20, 50, 100, 200, 500)
STEADY_SECONDS = 10
_WARM_UP_COUNT, _IDLE_SAMPLE_COUNT = 10, 30
_IDLE_RATE = 1.4
# A product with a higher median cannot sustain the rate, so higher rates are skipped.
_SATURATED_LATENCY_MS = 5000
IDLE_LATENCY_METRIC = "one idle lead to the CRM, ms"

# Returns that many requests, keyed by email.
type RequestFactory = Callable[[int], dict[str, bytes]]


async def _measure_latencies_ms(
    crm: StubCrmServer, port: int, requests: Mapping[str, bytes], rate: float
) -> list[float]:
    send_times = await send_at_rate(port, list(requests.values()), rate)
    await crm.wait_for_emails(requests)
    return [(crm.receive_times[email][0] - sent) * 1000 for email, sent in zip(requests, send_times, strict=True)]


async def measure_idle_latency(crm: StubCrmServer, port: int, build_requests: RequestFactory) -> BenchmarkMetrics:
    latencies = await _measure_latencies_ms(crm, port, build_requests(_WARM_UP_COUNT + _IDLE_SAMPLE_COUNT), _IDLE_RATE)
    return {IDLE_LATENCY_METRIC: median(latencies[_WARM_UP_COUNT:])}


async def measure_steady_latencies(
    crm: StubCrmServer,
    port: int,
    build_requests: RequestFactory,
    rates: Iterable[int],
    count_full_runs: Callable[[], int] | None = None,
) -> BenchmarkMetrics:
    metrics = {}
    for rate in rates:
        requests, full_run_count = build_requests(rate * STEADY_SECONDS), count_full_runs() if count_full_runs else 0
        latencies = await _measure_latencies_ms(crm, port, requests, rate)
        metrics[f"p50 at {rate}/s, ms"] = median(latencies)
        metrics[f"p99 at {rate}/s, ms"] = quantiles(latencies, n=100, method="inclusive")[-1]
        if count_full_runs:
            metrics[f"share with a full run at {rate}/s"] = (count_full_runs() - full_run_count) / len(requests)
        if median(latencies) > _SATURATED_LATENCY_MS:
            break
        await asyncio.sleep(2)
    return metrics
