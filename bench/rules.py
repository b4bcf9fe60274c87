"""The overhead of 50 rules: `python -m bench.rules [EVENTS [ROUNDS]]`.

Two sources of one stack alternately deliver a stored burst. Only one of them has rules.
"""

import asyncio
import sys
import time
from collections import defaultdict
from statistics import median

from bench.common import (
    SOURCE_CONFIG,
    build_http_destination_config,
    build_signed_requests,
    run_leadgate,
    wait_for_flow_runs,
)
from bench.wire import StubCrmServer, send_requests

# Every operator, on values that the leads have. Each rule is tested, and none of these matches.
_NON_MATCHING_CONDITIONS = (
    'email_domain = ["rival{n}.example", "other{n}.example"]',
    'company = {{ contains = ["university {n}", "college {n}"] }}',
    'email_kind = "work", last_name = ["Mouse {n}", "Duck {n}"]',
    "answers = {{ company = {{ at_least = 1000000{n} }} }}",
    'country = {{ not = ["EU", "US", "GB"] }}, phone = {{ blank = false }}',
    'answers = {{ "Question {n}" = "yes" }}',
)
_MATCHING_RULES = (
    ('email_kind = "work"', 'set = { tier = "gold" }'),
    ('answers = { tier = "gold" }', 'owner = ["anna@example.com", "ben@example.com"]'),
)


def build_config(crm_url: str) -> str:
    rules = [
        (_NON_MATCHING_CONDITIONS[n % len(_NON_MATCHING_CONDITIONS)].format(n=n), 'action = "ignore"')
        for n in range(48)
    ]
    rules[24:24] = _MATCHING_RULES
    sources = "".join(SOURCE_CONFIG.replace("bench]", f"{name}]") for name in ("plain", "ruled"))
    tables = (f'[[rules]]\nwhen = {{ source = "ruled", {when} }}\n{action}\n' for when, action in rules)
    return sources + build_http_destination_config(crm_url) + "".join(tables)


async def main(event_count: int = 5000, round_count: int = 5) -> None:
    crm = StubCrmServer()
    rates, cpu = defaultdict(list), defaultdict(list)
    with run_leadgate(build_config(await crm.start())) as stack:
        worker = stack.get_process("worker")
        # The first round only warms up.
        for source in ("plain", "ruled") * (round_count + 1):
            burst = build_signed_requests(event_count, f"/v1/hooks/{source}")
            worker.suspend()
            try:
                await send_requests(stack.port, list(burst.values()))
                started_at, cpu_before = time.monotonic(), sum(worker.cpu_times()[:2])
            finally:
                worker.resume()
            rates[source].append(event_count / (await crm.wait_for_emails(burst) - started_at))
            cpu[source].append((sum(worker.cpu_times()[:2]) - cpu_before) / event_count * 1e6)
            await wait_for_flow_runs(stack)
    for name, samples in (("leads delivered/s", rates), ("worker CPU µs/lead", cpu)):
        plain, ruled = (median(samples[source][1:]) for source in ("plain", "ruled"))
        print(f"{name}: {plain:.0f} with no rule, {ruled:.0f} with 50 ({ruled / plain - 1:+.1%})")


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
