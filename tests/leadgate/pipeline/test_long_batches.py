"""A batch that waits for a slow rate limit still reacts to an operator, and shows its progress."""

import asyncio

import pytest

from blocks import rate_limiter
from blocks.http.block import HttpEndpoint
from leadgate.monitoring.event_detail import fetch_event_details
from leadgate.pipeline import claim_processor
from leadgate.privacy.store import EMPTY_PERSON_IDENTIFIERS, erase_person_and_events
from leadgate.queue import pauses
from leadgate.queue.reaper import ClaimReaper
from leadgate.search.filters import EventFilter
from tests.support.ledger import ACTOR
from tests.support.pipeline_harness import build_destination_toml, build_form_source_toml, build_http_destinations_toml

LEAD_COUNT = 6


def configure_destination(harness, endpoint, rate_limit, source_keys=""):
    destination_table = build_http_destinations_toml(endpoint, "a", rate_limit=rate_limit)
    harness.configure(build_form_source_toml("a") + source_keys + destination_table)


@pytest.fixture
async def waiting_batch(harness, endpoint, monkeypatch):
    configure_destination(harness, endpoint, "1/h")
    await start_waiting_batch(harness, monkeypatch)


async def start_waiting_batch(harness, monkeypatch):
    """Start a run that has sent its first lead, and whose next request is due in over an hour."""
    monkeypatch.setattr(rate_limiter, "SEND_WINDOW_SECONDS", 0.02)
    monkeypatch.setattr(claim_processor, "STATUS_REFRESH_INTERVAL_SECONDS", 0.02)
    await harness.receive_generated_leads(LEAD_COUNT)

    async def has_delivered_event():
        return bool(await harness.db.fetch_rows("SELECT FROM events WHERE status = 'delivered'"))

    await harness.dispatch_until(has_delivered_event)


async def wait_for_runs(harness):
    async with asyncio.timeout(30):
        await harness.task_registry.drain(60)


async def test_progress_is_visible_and_waiting_leads_use_no_attempt(harness, endpoint, waiting_batch):
    rows = await harness.db.fetch_rows("SELECT status, attempts FROM events ORDER BY status")

    assert rows == [("delivered", 1)] + [("processing", 0)] * (LEAD_COUNT - 1)
    assert len(endpoint.requests) == 1


async def test_a_lost_worker_is_not_counted_against_the_waiting_leads(harness, waiting_batch):
    await harness.db.execute("UPDATE claims SET lease_until = now()")

    assert await ClaimReaper(harness.db).end_expired_claims() == 1

    rows = await harness.db.fetch_rows("SELECT status, lost_workers FROM deliveries WHERE status <> 'delivered'")
    assert rows == [("pending", 0)] * (LEAD_COUNT - 1)


async def test_a_waiting_lead_is_not_reported_as_in_flight(harness, waiting_batch):
    event_id, *_ = await harness.db.fetch_column("SELECT id FROM events WHERE status = 'processing'")

    (detail,) = await fetch_event_details(
        harness.db, harness.runtime.settings, harness.config, EventFilter(ids=[event_id]), 1
    )
    erasure = await erase_person_and_events(harness.db, ACTOR, EMPTY_PERSON_IDENTIFIERS, [event_id], [])

    assert detail.build_timeline()[-1].title == "Waiting for its turn at a"
    assert (erasure.stopped, erasure.in_flight) == (1, 0)


async def test_a_pause_ends_the_wait(harness, endpoint, waiting_batch):
    await pauses.pause_destination(harness.db, ACTOR, "a")

    await wait_for_runs(harness)

    assert await harness.fetch_delivery_totals("a") == {"delivered": 1, "pending": LEAD_COUNT - 1}
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize(("source_keys", "request_count"), [("", LEAD_COUNT), ("dry_run = true\n", 1)])
async def test_an_edit_applies_to_the_waiting_leads(harness, endpoint, waiting_batch, source_keys, request_count):
    configure_destination(harness, endpoint, "100/s", source_keys)

    await wait_for_runs(harness)
    await harness.run_until_idle()

    assert await harness.db.fetch_rows("SELECT FROM events WHERE finished_at IS NULL") == []
    assert len(endpoint.requests) == request_count


async def test_admitted_batches_reserve_one_slot_for_each_request(harness, endpoint):
    configure_destination(harness, endpoint, "400/day")
    await harness.receive_generated_leads(20)

    await harness.run_until_idle()

    assert len(endpoint.requests) == 20
    reserved_seconds = await harness.db.fetch_column("SELECT date_part('epoch', next_call_at - now()) FROM rate_caps")
    assert reserved_seconds == [pytest.approx(20 * 240, abs=60)]


async def test_only_a_batch_that_makes_a_request_keeps_its_slot(db, monkeypatch):
    monkeypatch.setattr(rate_limiter, "SEND_WINDOW_SECONDS", 0.02)
    limiter, batch_sizes = rate_limiter.RateLimiter(db, "a"), []

    for makes_request in (False, True, False):
        async with limiter.admit_requests("1/h", 100) as batch_size:
            batch_sizes.append(batch_size)
            if makes_request:
                await limiter.acquire_slot("1/h")

    assert batch_sizes == [1, 1, 0]


async def test_an_edit_of_a_saved_block_applies_to_the_waiting_leads(harness, endpoint, monkeypatch):
    settings = {"url": f"{endpoint.url}/old", "rate_limit": "1/h"}

    async def fetch_saved_destination(config, name):
        return HttpEndpoint(**settings)

    monkeypatch.setattr("flows.runtime.fetch_saved_destination", fetch_saved_destination)
    harness.configure(build_form_source_toml("a") + build_destination_toml("a", block="http/a"))
    await start_waiting_batch(harness, monkeypatch)

    settings.update(url=f"{endpoint.url}/new", rate_limit="100/s")
    await harness.runtime.refresh_block_cache()
    await wait_for_runs(harness)
    await harness.run_until_idle()

    assert [request.path for request in endpoint.requests] == ["/old"] + ["/new"] * (LEAD_COUNT - 1)
