"""Leadgate against its peers, and alone: `python -m bench.compare [NAME ...]`."""

import argparse
from collections.abc import Callable, Coroutine
from functools import partial
from statistics import median
from typing import Any

import uvloop

from bench import dbos, hubspot, n8n, notes, restate, scenarios, side_by_side
from bench.common import BenchmarkMetrics
from bench.steady import STEADY_RATES

type Benchmark = Callable[..., Coroutine[Any, Any, BenchmarkMetrics]]

PEER_LAUNCHERS = {"restate": restate.run_restate, "dbos": dbos.run_dbos, "n8n": n8n.run_n8n}
SIDE_BY_SIDE_BENCHMARKS: dict[str, Benchmark] = {
    "leadgate": side_by_side.measure_leadgate,
    **{name: partial(side_by_side.measure_peer, launcher) for name, launcher in PEER_LAUNCHERS.items()},
}
STANDALONE_BENCHMARKS: dict[str, Benchmark] = {
    "fan-out": side_by_side.measure_fan_out,
    "slow-hubspot": hubspot.measure_slow_hubspot,
    "flaky-hubspot": hubspot.measure_flaky_hubspot,
    "hubspot": scenarios.measure_hubspot_delivery,
    "notes": notes.measure_note_delivery,
    "unbatched": scenarios.measure_unbatched_delivery,
    "bodies": scenarios.measure_intake_by_body_type,
    "storage": scenarios.measure_prefect_storage,
    "purge": scenarios.measure_purge,
    "million": scenarios.measure_large_ledger,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known_names = [*SIDE_BY_SIDE_BENCHMARKS, *STANDALONE_BENCHMARKS]
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known_names)}; default leadgate restate")
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rates", type=int, nargs="*", default=STEADY_RATES, help="steady leads/s; empty for none")
    options = parser.parse_args()
    if unknown := set(options.names) - {*known_names}:
        parser.error(f"{min(unknown)} is not one of {', '.join(known_names)}")
    benchmarks = STANDALONE_BENCHMARKS | {
        name: partial(measure, steady_rates=options.rates) for name, measure in SIDE_BY_SIDE_BENCHMARKS.items()
    }
    rounds: dict[str, list[BenchmarkMetrics]] = {name: [] for name in options.names or ("leadgate", "restate")}
    # Interleave the benchmarks, so that a change in machine speed affects all of them equally.
    for number in range(options.rounds):
        for name, results in rounds.items():
            results.append(uvloop.run(benchmarks[name](options.events)))
            rounded = {metric: round(value, 2) for metric, value in results[-1].items()}
            print(f"round {number + 1}, {name}: {rounded}", flush=True)
    medians = {
        name: {metric: median(result[metric] for result in results if metric in result) for metric in results[0]}
        for name, results in rounds.items()
    }
    for name, metrics in medians.items():
        print(f"\n{name}, median of {options.rounds}")
        for metric, value in metrics.items():
            ratios = "".join(
                f"  {value / medians[peer][metric]:8.2f} × {peer}"
                for peer in PEER_LAUNCHERS
                if name == "leadgate" and metric in medians.get(peer, ())
            )
            print(f"  {metric:48}{value:12,.2f}{ratios}")


if __name__ == "__main__":
    main()
