"""Redrives at the end of an outage."""

import pytest

from leadgate.domain.outcome import FollowUp, Outcome, OutcomeKind
from leadgate.queue import claims, replays
from leadgate.queue.deliveries import ClaimedDeliveries
from leadgate.queue.reaper import ClaimReaper
from tests.support.ledger import _build_attempt_result
from tests.support.pipeline_harness import build_form_source_toml, build_http_destinations_toml


def configure_crm(harness, endpoint, **settings):
    harness.configure(build_form_source_toml("crm") + build_http_destinations_toml(endpoint, "crm", **settings))


async def run_due_redrives(harness):
    await replays.enqueue_due_redrives(harness.db)
    await harness.run_until_idle()


async def deliver_new_lead(harness):
    await harness.receive_event(email="new@example.com")
    await harness.run_until_idle()
    await run_due_redrives(harness)


async def expire_redrive_periods(harness):
    await harness.db.execute("UPDATE deliveries SET redrive_until = now() WHERE redrive_until IS NOT NULL")
    await harness.skip_delays()
    await harness.run_until_idle()


async def exhaust_leads(harness, endpoint, lead_count, **settings):
    configure_crm(harness, endpoint, **settings)
    endpoint.scripts["/crm"] = [503]
    ids = await harness.receive_generated_leads(lead_count)
    await harness.run_until_idle()
    return ids


@pytest.mark.parametrize("is_expired", [False, True])
async def test_a_success_redrives_all_that_the_outage_exhausted(harness, endpoint, is_expired):
    await exhaust_leads(harness, endpoint, 5)
    if is_expired:
        await expire_redrive_periods(harness)
    endpoint.scripts["/crm"] = [200]

    await deliver_new_lead(harness)

    assert await harness.fetch_delivery_totals("crm") == {"delivered": 6}
    assert await harness.db.fetch_rows("TABLE outages") == []


async def test_one_probe_detects_a_recovery_without_a_new_lead(harness, endpoint):
    await exhaust_leads(harness, endpoint, 3)
    await expire_redrive_periods(harness)
    for status, expected_totals in ((503, {"exhausted": 3}), (200, {"delivered": 3})):
        endpoint.scripts["/crm"] = [status]
        endpoint.request_times.clear()
        await harness.db.execute("UPDATE outages SET probed_at = probed_at - interval '1 hour'")
        await run_due_redrives(harness)
        assert len(endpoint.request_times) == 1
        await run_due_redrives(harness)
        assert await harness.fetch_delivery_totals("crm") == expected_totals


async def test_a_lead_that_always_fails_is_not_redriven_after_each_success(harness, endpoint):
    await exhaust_leads(harness, endpoint, 1)
    await expire_redrive_periods(harness)
    endpoint.scripts = {"p0@example.com": [500]}
    endpoint.request_times.clear()

    for _ in range(3):
        await deliver_new_lead(harness)

    assert len(endpoint.request_times["p0@example.com"]) == 3


@pytest.mark.parametrize("redrive_before", [False, True])
async def test_recovery_sends_nothing_if_redrive_is_off(harness, endpoint, redrive_before):
    await exhaust_leads(harness, endpoint, 1, redrive=redrive_before)
    configure_crm(harness, endpoint, redrive=False)
    endpoint.scripts["/crm"] = [200]

    await deliver_new_lead(harness)

    assert list(endpoint.accepted_requests) == ["new@example.com"]
    assert await harness.fetch_delivery_totals("crm") == {"delivered": 1, "exhausted": 1}


async def test_recovery_skips_dead_lettered_rejected_and_discarded_rows(ledger, harness):
    statuses = ("exhausted", "exhausted", "rejected", "processing")
    exhausted, discarded, rejected, dead_lettered = [await ledger.add_event(status) for status in statuses]
    await harness.discard_events(discarded)
    await ledger.db.execute(
        """UPDATE deliveries SET lost_workers = 4, redrives = 1, redrive_until = now() WHERE status = 'processing';
           UPDATE claims SET lease_until = now()"""
    )
    await ClaimReaper(ledger.db).end_expired_claims()

    await ledger.add_event("delivered")
    await replays.enqueue_due_redrives(ledger.db)

    actual = await ledger.fetch_statuses(exhausted, discarded, rejected, dead_lettered)
    assert actual == ["pending", "ignored", "rejected", "exhausted"]


async def test_an_extraction_is_redriven_by_a_success_of_its_own_source(ledger):
    event_id = await ledger.receive_event()
    await ledger.fail_extraction(event_id, "exhausted")
    await ledger.db.execute("UPDATE events SET due_at = NULL, redrive_until = now()")

    for source, expected_status in (("survey", "exhausted"), ("form", "pending")):
        await ledger.add_event("delivered", source=source)
        await replays.enqueue_due_redrives(ledger.db)
        assert await ledger.fetch_statuses(event_id) == [expected_status]


async def test_a_follow_up_is_redriven_by_a_success_of_the_same_part(ledger):
    async def add_event_with_note(note_status):
        event_id = await ledger.receive_event()
        claim = await ledger.begin_attempts(event_id)
        deliveries = ClaimedDeliveries(ledger.db, claim.id, "crm")
        async with claims.hold_claim(ledger.db, claim):
            for part, outcome in (
                ("", Outcome(OutcomeKind.SUCCESS, follow_ups=(FollowUp("note"),))),
                ("note", note_status),
            ):
                await deliveries.finish_attempts(part, None, [_build_attempt_result(event_id, outcome)])
        await replays.enqueue_due_redrives(ledger.db)
        return event_id

    event_id = await add_event_with_note("exhausted")
    await ledger.db.execute("UPDATE deliveries SET due_at = NULL, redrive_until = now() WHERE part = 'note'")

    for note_status, expected_status in (("rejected", "exhausted"), ("delivered", "pending")):
        await add_event_with_note(note_status)
        assert (await ledger.fetch_deliveries(event_id))["crm note"] == expected_status
