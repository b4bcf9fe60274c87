"""Run sizes, concurrency limits and the isolation of queues."""

import asyncio
from types import SimpleNamespace

import pytest

from flows.worker import pacing
from leadgate.domain.rate import Rate
from leadgate.queue import pauses
from leadgate.queue.backlogs import QueueKey
from tests.support.fake_hubspot import FakeHubSpot
from tests.support.fake_server import HangFault
from tests.support.ledger import ACTOR
from tests.support.pipeline_harness import build_destination_toml, build_form_source_toml, build_http_destinations_toml


def list_run_sizes(harness):
    return [len(claim.events) for claim in harness.started_runs]


@pytest.fixture
def clock(harness, monkeypatch):
    """The pacer's clock, in run intervals. It moves only when a test sets `now`."""
    clock = SimpleNamespace(now=1000, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(pacing, "MIN_RUN_INTERVAL_SECONDS", 1)
    monkeypatch.setattr(pacing, "MAX_RUN_INTERVAL_SECONDS", 1)
    monkeypatch.setattr(pacing, "MAX_DESTINATION_INTERVAL_SECONDS", 2)
    return clock


async def dispatch_once(harness):
    harness.dispatcher.wake()
    await harness.dispatcher.dispatch()


@pytest.mark.parametrize(
    ("count", "batching", "run_sizes"),
    [(4, True, [1] * 4), (5, True, [5]), (1020, True, [1000, 20]), (12, False, [1] * 12)],
)
async def test_leads_get_their_own_runs_only_if_all_can_start_at_once(harness, count, batching, run_sizes):
    harness.configure(build_form_source_toml("local"), batching=batching)
    await harness.receive_generated_leads(count)

    await harness.run_until_idle()

    assert list_run_sizes(harness) == run_sizes
    assert await harness.fetch_delivery_totals("local") == {"delivered": count}


@pytest.mark.parametrize(("leads_per_interval", "run_sizes"), [(1, [1] * 6), (4, [1] * 5 + [4] * 4)])
async def test_at_a_steady_rate_no_lead_waits_for_more_than_one_interval(harness, clock, leads_per_interval, run_sizes):
    harness.configure(build_form_source_toml("local"))

    for index in range(5 * leads_per_interval + 1):
        await harness.receive_event(email=f"p{index}@example.com")
        await dispatch_once(harness)
        assert index + 1 - sum(list_run_sizes(harness)) < leads_per_interval
        await harness.task_registry.drain(60)
        clock.now += 1 / leads_per_interval

    assert list_run_sizes(harness) == run_sizes


@pytest.mark.parametrize(("start_latency", "interval"), [(0.001, 0.1), (0.03, 0.18), (2, 0.3)])
def test_the_interval_follows_the_latency_of_starts(monkeypatch, start_latency, interval):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    pacer, queue = pacing.RunPacer(), QueueKey("form", 0)

    for latency in (start_latency, start_latency, 9, start_latency):
        record_start = pacer.record_claim(queue, {})
        clock.now += latency
        record_start()
    pacer.record_claim(queue, {})

    assert pacer.compute_batch_delay(queue, {}) == pytest.approx(interval)


@pytest.mark.parametrize(
    ("rate", "token_count", "interval"),
    [("100/10s", 0, 4.4 / 9), ("190/10s", 1, 0.1), ("10/min", 0, 0.6), ("100000/day", 3, 0.1)],
)
def test_a_tight_rate_limit_lengthens_the_interval(monkeypatch, rate, token_count, interval):
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: 0))
    pacer, queue, rates = pacing.RunPacer(), QueueKey("form", 0), {"crm": Rate.parse(rate)}

    pacer.record_claim(queue, rates)

    assert pacer.count_tokens(rates) == pytest.approx(token_count)
    assert pacer.compute_batch_delay(queue, rates) == pytest.approx(interval)


@pytest.mark.parametrize(("rate_limit", "run_sizes"), [("100/10s", [1, 3]), ("100000/day", [1, 1, 1, 1])])
async def test_simultaneous_leads_get_own_runs_only_if_the_crm_admits_all(harness, clock, rate_limit, run_sizes):
    with FakeHubSpot() as crm:
        crm_table = build_destination_toml("crm", rate_limit=rate_limit, **crm.settings)
        harness.configure(build_form_source_toml("crm") + crm_table)
        await harness.receive_event(email="first@example.com")
        await harness.run_until_idle()
        clock.now += 10
        await harness.receive_generated_leads(3)

        await harness.run_until_idle()

    assert list_run_sizes(harness) == run_sizes


async def test_a_busy_source_does_not_delay_another_source(harness, clock):
    harness.configure(build_form_source_toml("local") + build_form_source_toml("local", "quiet"))
    await harness.receive_generated_leads(4)
    await harness.run_until_idle()
    await harness.receive_event(email="late@example.com")
    quiet_id = await harness.receive_event("quiet", email="quiet@example.com")

    await dispatch_once(harness)

    assert [claim.event_ids for claim in harness.started_runs[4:]] == [[quiet_id]]


async def test_leads_share_a_run_while_the_rate_limit_has_no_room(harness, endpoint):
    harness.configure(build_form_source_toml("a") + build_http_destinations_toml(endpoint, "a", rate_limit="1/h"))
    for name in ("sent", "throttled"):
        await harness.task_registry.drain(60)
        event_id = await harness.receive_event(email=f"{name}@example.com")
        await dispatch_once(harness)
    async with asyncio.timeout(30):
        while not harness.runtime.compute_rate_limit_delay("a"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await harness.receive_generated_leads(3)

    await dispatch_once(harness)
    assert list_run_sizes(harness) == [1, 1]

    await harness.task_registry.drain(0)
    await harness.discard_events(event_id)
    await harness.dispatch()
    assert list_run_sizes(harness) == [1, 1, 3]


@pytest.mark.parametrize(("count", "batching"), [(20, False), (2100, True)])
async def test_a_hung_destination_does_not_block_others(harness, endpoint, count, batching):
    config = build_form_source_toml(["hung", "local"]) + build_http_destinations_toml(endpoint, "hung", timeout=100)
    harness.configure(config, batching=batching)
    endpoint.scripts["/hung"] = [HangFault()]
    await harness.receive_generated_leads(count)

    async def is_local_complete():
        return await harness.fetch_delivery_totals("local") == {"delivered": count}

    await harness.dispatch_until(is_local_complete)

    assert (await harness.fetch_delivery_totals("hung")).keys() == {"pending", "processing"}


async def test_extraction_waits_while_the_only_destination_is_at_capacity(harness, endpoint):
    harness.configure(build_form_source_toml("hung") + build_http_destinations_toml(endpoint, "hung", timeout=100))
    endpoint.scripts["/hung"] = [HangFault()]

    for index in range(12):
        await harness.receive_event(email=f"p{index}@example.com")
        await harness.dispatch()

    assert list_run_sizes(harness) == [1] * 8


async def test_a_hung_replay_does_not_block_a_new_lead(harness, endpoint):
    config = build_form_source_toml("a") + build_http_destinations_toml(endpoint, "a", timeout=100)
    harness.configure(config, batching=False)
    endpoint.scripts |= {f"p{n}@example.com": [400, HangFault()] for n in range(12)}
    failed = await harness.receive_generated_leads(12)
    await harness.run_until_idle()
    await harness.replay_events(*failed)
    for _ in range(10):
        await harness.dispatch()

    fresh = await harness.receive_event(email="fresh@example.com")

    async def is_delivered():
        return await harness.fetch_status(fresh) == "delivered"

    await harness.dispatch_until(is_delivered)
    assert await harness.fetch_delivery_totals("a") == {"delivered": 1, "processing": 8, "pending": 4}


async def test_events_of_a_removed_source_stay_pending_until_it_is_restored(harness):
    harness.configure(build_form_source_toml("local"))
    await pauses.pause_destination(harness.db, ACTOR, "local")
    extracted_id = await harness.receive_event(email="ada@example.com")
    await harness.run_until_idle()
    unextracted_id = await harness.receive_event(email="bo@example.com")

    harness.configure("")
    await pauses.resume_destination(harness.db, ACTOR, "local")
    await harness.run_until_idle()
    assert [await harness.fetch_status(event_id) for event_id in (extracted_id, unextracted_id)] == ["pending"] * 2

    harness.configure(build_form_source_toml("local"))
    await harness.run_until_idle()
    assert await harness.fetch_delivery_totals("local") == {"delivered": 2}


async def test_concurrent_dispatchers_send_each_lead_once_to_each_destination(harness, endpoint):
    harness.configure(build_form_source_toml(["a", "b"]) + build_http_destinations_toml(endpoint, "a", "b"))
    ids = await harness.receive_generated_leads(150)

    await asyncio.gather(harness.run_until_idle(), harness.run_until_idle(), harness.run_until_idle())

    sent = [(request.path, request.json["id"]) for request in endpoint.requests]
    assert sorted(sent) == sorted((path, str(id_)) for path in ("/a", "/b") for id_ in ids)
    assert await harness.db.fetch_rows("SELECT DISTINCT status FROM events") == [("delivered",)]
