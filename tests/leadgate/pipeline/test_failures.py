"""No lead is lost to outages, failing leads or crashed workers."""

import asyncio
import json
from contextlib import nullcontext
from types import SimpleNamespace

import psycopg
import pytest

from blocks import concurrent_delivery
from flows.states import build_run_state
from leadgate.domain.outcome import Outcome, OutcomeKind
from leadgate.pipeline.services import DestinationHandle
from leadgate.queue import backlogs, claims, flow_runs, pauses
from leadgate.queue.deliveries import ClaimedDeliveries
from leadgate.queue.pauses import PAUSE_FAILURE_THRESHOLD
from leadgate.queue.reaper import ClaimReaper
from leadgate.queue.tables import ISOLATED_LANE
from tests.support.fake_server import FakeResponse, FakeServer
from tests.support.ledger import ACTOR
from tests.support.paths import SAMPLES_DIRECTORY
from tests.support.pipeline_harness import SECRET, build_form_source_toml, build_http_destinations_toml

ADA_EMAIL = "ada@example.com"


@pytest.fixture
def crm(harness, endpoint):
    harness.configure(
        build_form_source_toml("crm")
        + '[sources.events]\ndestination = "crm"\n'
        + build_http_destinations_toml(endpoint, "crm")
    )
    return endpoint


@pytest.fixture
def stub_destination(harness, crm, monkeypatch):
    """Return a function that replaces the destination's block with a function from deliveries to outcomes."""

    def replace_block(build_outcomes):
        async def deliver(deliveries):
            return build_outcomes(deliveries)

        async def open_destination(config, name):
            return DestinationHandle(deliver, lambda: nullcontext(100), False, None)

        monkeypatch.setattr(harness.runtime, "open_destination", open_destination)

    return replace_block


async def count_events_by_status_and_attempts(db):
    rows = await db.fetch_rows("SELECT status, attempts, count(*) AS n FROM events GROUP BY 1, 2")
    return {(row.status, row.attempts): row.n for row in rows}


async def fetch_failing_cause(db):
    return (await db.fetch_rows("SELECT failing_cause FROM destinations"))[0].failing_cause


async def test_exhausted_leads_are_redriven_but_api_events_are_not(harness, crm):
    crm.scripts["/crm"] = [503]
    await harness.receive_generated_leads(5)
    event = {"eventId": "e1", "eventType": "paid", "customerId": "c", "amount": 1}
    event_id = await harness.receive_event("events", **event, timestamp="2027-01-01T00:00:00Z")
    await harness.run_until_idle()
    assert await count_events_by_status_and_attempts(harness.db) == {("exhausted", 3): 6}

    crm.scripts["/crm"] = [200]
    await harness.skip_delays()
    await harness.run_until_idle()

    assert await count_events_by_status_and_attempts(harness.db) == {("delivered", 4): 5, ("exhausted", 3): 1}
    assert await harness.fetch_status(event_id) == "exhausted"


async def test_redrives_end_after_three_days(harness, crm):
    crm.scripts["/crm"] = [503]
    await harness.receive_generated_leads(1)
    await harness.run_until_idle()
    query = "SELECT round(date_part('epoch', redrive_until - now()) / 3600) FROM deliveries"
    assert await harness.db.fetch_rows(query) == [(72,)]

    await harness.db.execute("UPDATE deliveries SET redrive_until = now()")
    await harness.skip_delays()
    await harness.run_until_idle()

    assert await harness.db.fetch_rows("SELECT status, due_at FROM deliveries") == [("exhausted", None)]


@pytest.mark.parametrize(("ahead", "behind"), [(40, 0), (700, 30)])
async def test_the_next_probe_delivers_valid_leads_behind_any_number_of_failing_ones(harness, crm, ahead, behind):
    crm.fault = lambda request: FakeResponse(500) if b"bad" in request.body.partition(b'"email"')[2][:6] else None
    await harness.receive_generated_leads(ahead, "bad")
    await harness.run_until_idle()
    assert (await pauses.fetch_destination_pauses(harness.db))["crm"].paused_by == "failures"
    good = await harness.receive_generated_leads(3, "good")
    await harness.receive_generated_leads(behind, "bad-later")
    await harness.run_until_idle()

    await harness.skip_delays()
    await harness.run_until_idle()

    assert [await harness.fetch_status(event_id) for event_id in good] == ["delivered"] * 3


async def test_lead_specific_failures_stop_pausing_their_destination(harness, crm):
    crm.scripts |= {f"p{n}@example.com": [500] for n in range(60)}
    await harness.receive_generated_leads(60)
    await harness.run_until_idle()
    assert await count_events_by_status_and_attempts(harness.db) == {("pending", 0): 60}

    await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()
    await harness.skip_delays()
    await harness.run_until_idle()

    assert await count_events_by_status_and_attempts(harness.db) == {("exhausted", 3): 60, ("delivered", 1): 1}
    assert await pauses.fetch_destination_pauses(harness.db) == {}


async def test_probes_do_not_back_off_while_untried_leads_remain(harness, crm):
    crm.scripts["/crm"] = [403]
    await harness.receive_generated_leads(1, "first")
    await harness.run_until_idle()
    await harness.receive_generated_leads(5)
    is_fast = []

    for _ in range(6):
        await harness.run_until_idle()
        await harness.skip_delays()
        await harness.run_until_idle()
        # Measured from the probe's attempt, so that the result does not depend on the speed of the test.
        query = """SELECT date_part('epoch', probe_at - (SELECT max(finished_at) FROM attempts)) FROM destinations"""
        is_fast += [delay < 3 for (delay,) in await harness.db.fetch_rows(query)]

    assert is_fast == [True] * 5 + [False]


async def test_resume_does_not_make_a_destination_healthy_but_a_delivery_does(harness, crm):
    crm.scripts["/crm"] = [500]
    await harness.receive_generated_leads(PAUSE_FAILURE_THRESHOLD + 50)
    await harness.run_until_idle()

    await pauses.resume_destination(harness.db, ACTOR, "crm")
    assert await fetch_failing_cause(harness.db) == "HTTP 500"

    crm.scripts["/crm"] = [200]
    await harness.run_until_idle()
    assert await fetch_failing_cause(harness.db) is None


@pytest.mark.parametrize(("count", "cause"), [(1, None), (12, "HTTP 404")])
async def test_consecutive_rejections_mark_a_destination_as_failing(harness, crm, count, cause):
    crm.scripts["/crm"] = [404]
    await harness.receive_generated_leads(count)

    await harness.run_until_idle()

    assert await fetch_failing_cause(harness.db) == cause


async def test_draining_interrupts_a_batch_and_sends_no_duplicates(harness, crm, monkeypatch):
    # The first request starts the drain, and advances the clock past the send window.
    clock = SimpleNamespace(monotonic=lambda: 3600 if harness.runtime.is_draining else 0)
    monkeypatch.setattr(concurrent_delivery, "time", clock)
    crm.fault = lambda _: setattr(harness.runtime, "is_draining", True)
    await harness.receive_generated_leads(60)

    await harness.dispatch()
    await harness.task_registry.drain(30)

    assert await count_events_by_status_and_attempts(harness.db) == {("delivered", 1): 8, ("pending", 0): 52}
    crm.fault, harness.runtime.is_draining = None, False
    await harness.run_until_idle()
    assert await count_events_by_status_and_attempts(harness.db) == {("delivered", 1): 60}
    assert len(crm.requests) == 60


async def test_a_pause_does_not_quote_a_lead_erased_during_the_request(harness, stub_destination, database_url):
    def erase_and_refuse(_):
        with psycopg.connect(database_url) as connection:
            connection.execute("UPDATE deliveries SET status = 'ignored', claim = NULL, finished_at = now()")
        return [Outcome(OutcomeKind.CREDENTIALS, "HTTP 403", f"Access denied for {ADA_EMAIL}.")]

    stub_destination(erase_and_refuse)
    await harness.receive_event(email=ADA_EMAIL)

    await harness.run_until_idle()

    assert (await pauses.fetch_destination_pauses(harness.db))["crm"].reason == ""


async def test_a_wait_outcome_consumes_no_attempt_and_is_recorded_once(harness, stub_destination):
    stub_destination(lambda _: [Outcome(OutcomeKind.WAIT, "create in doubt", retry_after_seconds=60)])
    event_id = await harness.receive_event(email=ADA_EMAIL)

    for _ in range(5):
        await harness.run_until_idle()
        await harness.skip_delays()

    event = await harness.fetch_event(event_id)
    assert (event.status, event.attempts, event.cause) == ("pending", 0, "create in doubt")
    assert await harness.db.fetch_rows("SELECT number, outcome FROM attempts") == [(None, "wait")]
    assert len(harness.started_runs) == 5


async def test_an_empty_outcome_list_exhausts_the_delivery(harness, stub_destination):
    stub_destination(lambda _: [])
    event_id = await harness.receive_event(email=ADA_EMAIL)

    await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"crm": ("exhausted", 3)}


@pytest.mark.parametrize("stage", ["extraction", "delivery"])
async def test_a_lead_that_crashes_workers_is_isolated_and_dead_lettered(harness, crm, stage):
    await pauses.pause_destination(harness.db, ACTOR, "crm")
    poison_id = await harness.receive_event(email="poison@example.com")
    await harness.receive_generated_leads(4)
    if stage == "delivery":
        await harness.run_until_idle()

    crash_count, live_claims = 0, []
    while crash_count < claims.LOST_WORKER_DEAD_LETTER_THRESHOLD:
        (backlog,) = await backlogs.fetch_queue_backlogs(harness.db)
        limit = 1 if backlog.lane == ISOLATED_LANE else 500
        if stage == "extraction":
            claim = await claims.claim_events(harness.db, backlog.queue, limit)
        else:
            claim = await claims.claim_deliveries(harness.db, backlog, limit)
        if poison_id in claim.event_ids:
            await ClaimedDeliveries(harness.db, claim.id, "crm").begin_attempts("", claim.event_ids)
            await harness.db.execute(t"UPDATE claims SET lease_until = now() WHERE id = {claim.id}")
            crash_count += await ClaimReaper(harness.db).end_expired_claims()
        else:
            live_claims.append(claim)
    assert len(live_claims) == 4
    for claim in live_claims:
        async with claims.hold_claim(harness.db, claim):
            pass
    await pauses.resume_destination(harness.db, ACTOR, "crm")
    await harness.skip_delays()
    await harness.run_until_idle()

    event = await harness.fetch_event(poison_id)
    assert (event.status, event.cause) == ("exhausted", claims.LOST_WORKERS_CAUSE)
    assert await harness.fetch_delivery_totals("crm") == {"delivered": 4} | (
        {"exhausted": 1} if stage == "delivery" else {}
    )


async def test_an_unexpected_error_dead_letters_only_its_lead(harness, crm):
    await harness.db.execute("ALTER TABLE people ADD CHECK (email <> 'p7@example.com')")
    ids = await harness.receive_generated_leads(55)

    await harness.run_until_idle()

    assert (await harness.fetch_event(ids[7])).cause == claims.LOST_WORKERS_CAUSE
    assert await harness.fetch_delivery_totals("crm") == {"delivered": 54}


class FakeGraphApi(FakeServer):
    def handle_request(self, request):
        return FakeResponse(200, (SAMPLES_DIRECTORY / "meta-graph-lead.json").read_bytes())


async def test_a_rate_limited_meta_lead_is_delayed_and_fetched_once(harness, endpoint):
    with FakeGraphApi() as graph:
        meta = f"""[sources.ads]\ntype = "meta"\nsecret = "{SECRET}"\nverify_token = "v"
                   access_token = "t"\ngraph_url = "{graph.url}"\n"""
        harness.configure(meta + build_http_destinations_toml(endpoint, "crm"))
        graph.fault = lambda _: FakeResponse(400, {"error": {"code": 4}}, {"Retry-After": "600"})
        webhook = json.loads(await asyncio.to_thread((SAMPLES_DIRECTORY / "meta.json").read_text))
        event_id, *_ = await harness.receive_events([webhook], "ads")
        for _ in range(4):
            await harness.skip_delays()
            await harness.run_until_idle()
        event = await harness.fetch_event(event_id)
        assert (event.status, event.attempts, event.cause) == ("pending", 0, "Graph API error 4")

        graph.fault = None
        await harness.skip_delays()
        await harness.run_until_idle()
        fetch_count = len(graph.requests)
        await harness.replay_events(event_id, statuses=["delivered"])
        await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"crm": ("delivered", 2)}
    assert endpoint.requests[0].json["data"]["email"] == (await harness.fetch_event(event_id)).email is not None
    assert len(graph.requests) == fetch_count


async def test_a_waiting_run_names_its_destinations_pause(harness, crm):
    async def fetch_message():
        (event,) = await flow_runs.fetch_event_states(harness.db, [event_id])
        return build_run_state(event).message

    throttle = Outcome(OutcomeKind.RATE_LIMITED, "HTTP 429", retry_after_seconds=600)
    await pauses.record_destination_outcomes(harness.db, "crm", [throttle], failed_request_count=1, is_probe=False)
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()
    assert "Waiting for crm: paused after HTTP 429." in await fetch_message()

    await pauses.pause_destination(harness.db, ACTOR, "crm")
    assert "Waiting for crm: paused by an operator." in await fetch_message()


@pytest.mark.parametrize("invalid_toml", ["timeout = -1", "tiemout = 1", '[alerts]\nurls = ["slak"]'])
async def test_a_worker_keeps_its_config_after_an_invalid_edit(harness, crm, invalid_toml):
    before = harness.config

    harness.config_path.write_text(harness.config_path.read_text() + invalid_toml)

    assert harness.runtime.live_config.refresh() is before
