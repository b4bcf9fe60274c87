"""The pace at which a worker starts runs. A run costs nearly the same CPU and CRM calls for one lead as for many."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median_low

from leadgate.domain.rate import Rate
from leadgate.queue.backlogs import QueueKey

MIN_RUN_INTERVAL_SECONDS, MAX_RUN_INTERVAL_SECONDS = 0.1, 0.3
# Most of a run's cost comes after its start, as Prefect stores its tasks and events. The total is about this many times
# the time that Prefect takes to start it, so this pace keeps the runs' overhead at about one core.
_INTERVAL_PER_START_LATENCY = 6
# How many runs an idle worker starts at once.
_BURST_RUN_COUNT = 4
# A run makes about four requests to a CRM. The rest is headroom, so that none of them waits for the rate limit.
_REQUESTS_PER_RUN = 4.4
# The pace of one destination also delays the run's other destinations, so it is bounded.
MAX_DESTINATION_INTERVAL_SECONDS = 0.6

# The rate limits of a run's destinations, by name.
type DestinationRates = Mapping[str, Rate]


@dataclass
class _TokenBucket:
    capacity: int
    interval_seconds: float
    full_at: float = -math.inf

    def count_tokens(self) -> float:
        return max(0, self.capacity - max(0, self.full_at - time.monotonic()) / self.interval_seconds)

    def take_token(self) -> None:
        """Take one token, or the fraction that is left."""
        missing_count = min(self.capacity - self.count_tokens() + 1, self.capacity)
        self.full_at = time.monotonic() + missing_count * self.interval_seconds


class RunPacer:
    """Token buckets of run starts: one for the worker, and one for each destination's rate limit.

    Without a token, each queue may still start one run in each interval. The worker's interval follows the latency of
    the last starts, so it adapts to the machine and to Prefect's load.
    """

    def __init__(self) -> None:
        self._worker_bucket = _TokenBucket(_BURST_RUN_COUNT, MIN_RUN_INTERVAL_SECONDS)
        self._destination_buckets: dict[tuple[str, Rate], _TokenBucket] = {}
        self._last_start_times: dict[QueueKey, float] = {}
        self._start_latencies = deque[float](maxlen=5)
        self._record_start_latency(0)

    def count_tokens(self, rates: DestinationRates) -> float:
        return min(bucket.count_tokens() for bucket in (self._worker_bucket, *self._list_destination_buckets(rates)))

    def compute_batch_delay(self, queue: QueueKey, rates: DestinationRates) -> float:
        """Return the seconds until `queue` may start a run that has no token."""
        empty_buckets = (bucket for bucket in self._list_destination_buckets(rates) if bucket.count_tokens() < 1)
        interval_seconds = max(bucket.interval_seconds for bucket in (self._worker_bucket, *empty_buckets))
        return max(0, self._last_start_times.get(queue, -math.inf) + interval_seconds - time.monotonic())

    def record_claim(self, queue: QueueKey, rates: DestinationRates) -> Callable[[], None]:
        """Take the tokens that there are, and return a function to call when the run has started."""
        for bucket in (self._worker_bucket, *self._list_destination_buckets(rates)):
            bucket.take_token()
        claimed_at = self._last_start_times[queue] = time.monotonic()
        return lambda: self._record_start_latency(time.monotonic() - claimed_at)

    def _record_start_latency(self, latency_seconds: float) -> None:
        self._start_latencies.append(latency_seconds)
        seconds = _INTERVAL_PER_START_LATENCY * median_low(self._start_latencies)
        self._worker_bucket.interval_seconds = min(max(seconds, MIN_RUN_INTERVAL_SECONDS), MAX_RUN_INTERVAL_SECONDS)

    def _list_destination_buckets(self, rates: DestinationRates) -> list[_TokenBucket]:
        for name, rate in rates.items() - self._destination_buckets.keys():
            self._destination_buckets[name, rate] = _build_destination_bucket(rate)
        return [self._destination_buckets[item] for item in rates.items()]


def _build_destination_bucket(rate: Rate) -> _TokenBucket:
    interval_seconds = min(_REQUESTS_PER_RUN * rate.interval_seconds, MAX_DESTINATION_INTERVAL_SECONDS)
    return _TokenBucket(max(1, int(rate.burst_count / _REQUESTS_PER_RUN)), interval_seconds)
