import asyncio
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from leadgate.database import leases, rate_limits
from leadgate.domain.errors import LedgerUnavailableError
from leadgate.domain.outcome import Outcome, OutcomeKind
from leadgate.domain.rate import Rate
from leadgate.domain.retry_policy import RetryDecision
from leadgate.ingestion.store import IntakeEntry, store_intake_entries
from leadgate.pipeline.store import save_extracted_events
from leadgate.pipeline.stored_events import ExtractedEvent
from leadgate.queue import backlogs, claims, pauses, reaper
from leadgate.queue.attempts import AttemptResult
from leadgate.queue.deliveries import ClaimedDeliveries
from leadgate.queue.tables import FRESH_LANE, ISOLATED_LANE
from leadgate.sources.base import IncomingEvent
from tests.support.ledger import ACTOR


async def store_pending_events(db, count, body=b"{}"):
    await store_intake_entries(
        db, [IntakeEntry("form", IncomingEvent(uuid4().hex, b"", body, "")) for _ in range(count)]
    )


async def claim_events(db, limit=1):
    return await claims.claim_events(db, backlogs.QueueKey("form", FRESH_LANE), limit)


async def route_events(db, claim, *names):
    routed = [ExtractedEvent(event.id, "pushed", datetime.now(UTC), names, None, None) for event in claim.events]
    await save_extracted_events(db, claim.id, routed, "digest", names)


async def attempt_deliveries(db, claim, status):
    ids, claimed = [event.id for event in claim.events], ClaimedDeliveries(db, claim.id, "crm")
    await claimed.begin_attempts("", ids)
    results = [
        AttemptResult(event_id, Outcome(OutcomeKind.RETRYABLE), RetryDecision(status, True, 3)) for event_id in ids
    ]
    await claimed.finish_attempts("", uuid4(), results)


async def expire_claims(db):
    await db.execute("UPDATE claims SET lease_until = now()")
    await reaper.ClaimReaper(db).end_expired_claims()


async def test_concurrent_claims_share_no_event(db):
    await store_pending_events(db, 100)

    results = await asyncio.gather(*(claim_events(db, 20) for _ in range(8)))

    ids = [event.id for claim in results if claim for event in claim.events]
    assert len(ids) == len(set(ids)) == 100


async def test_a_claim_is_limited_by_total_body_size(db):
    await store_pending_events(db, 12, b" " * 2**20)

    assert len((await claim_events(db, 500)).events) == 8


async def test_a_worker_that_lost_its_claim_cannot_overwrite_its_successor(db):
    await store_pending_events(db, 1)
    lost = await claim_events(db)
    await route_events(db, lost, "crm")
    await expire_claims(db)
    successor = await claims.claim_deliveries(db, (await backlogs.fetch_queue_backlogs(db))[0], 1)

    async with claims.hold_claim(db, lost):
        await route_events(db, lost, "elsewhere")
        await attempt_deliveries(db, lost, "exhausted")
    await attempt_deliveries(db, successor, "delivered")

    sent = await db.fetch_rows("SELECT destination, status, attempts FROM deliveries")
    assert sent == [("crm", "delivered", 1)]


async def test_a_delivery_persists_if_its_worker_crashes_before_the_status_update(db):
    await store_pending_events(db, 1)
    await route_events(db, claim := await claim_events(db), "crm")
    await attempt_deliveries(db, claim, "delivered")

    await expire_claims(db)

    assert await db.fetch_rows("SELECT status, claim FROM events") == [("delivered", None)]


async def test_unrelated_crashes_are_spread_over_the_isolated_rows(db):
    await store_pending_events(db, 3)
    for _ in range(claims.LOST_WORKER_ISOLATION_THRESHOLD):
        await claim_events(db, 3)
        await expire_claims(db)

    for _ in range(3):
        await claims.claim_events(db, backlogs.QueueKey("form", ISOLATED_LANE), 1)
        await expire_claims(db)

    assert await db.fetch_rows("SELECT status, lost_workers FROM events") == [("pending", 4)] * 3


async def count_lost_workers_after_expiry(db, claim_reaper):
    await claim_events(db)
    await db.execute("UPDATE claims SET lease_until = now()")
    assert await claim_reaper.end_expired_claims() == 1
    return await db.fetch_column("SELECT lost_workers FROM events WHERE status = 'pending'")


async def test_a_claim_that_expires_during_an_outage_counts_no_lost_worker(db, monkeypatch):
    await store_pending_events(db, 1)
    claim_reaper = reaper.ClaimReaper(db)
    async with db.transaction() as connection:
        await connection.execute("LOCK claims")
        blocked_query = asyncio.create_task(claim_reaper.end_expired_claims())
        await terminate_blocked_session(db)
    with pytest.raises(LedgerUnavailableError):
        await blocked_query

    assert await count_lost_workers_after_expiry(db, claim_reaper) == [0]
    monkeypatch.setattr(reaper, "_OUTAGE_GRACE_SECONDS", 0)
    assert await count_lost_workers_after_expiry(db, claim_reaper) == [1]


async def terminate_blocked_session(db):
    query = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
               WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    async with asyncio.timeout(10):
        while not await db.fetch_rows(query):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_a_claim_that_expires_while_postgresql_is_stalled_counts_no_lost_worker(db, monkeypatch):
    await store_pending_events(db, 1)
    monkeypatch.setattr(reaper, "_STALL_THRESHOLD_SECONDS", 0)

    assert await count_lost_workers_after_expiry(db, reaper.ClaimReaper(db)) == [0]


async def test_a_lease_excludes_others_until_it_is_released_or_expires(db):
    async with leases.hold_leases(db, ["ann", "bob"]):
        async with leases.try_hold_leases(db, "bob", "cy") as is_acquired:
            assert not is_acquired
        async with leases.try_hold_leases(db, "cy") as is_acquired:
            assert is_acquired
        await db.execute("UPDATE leases SET held_until = now()")
        async with leases.try_hold_leases(db, "bob") as is_acquired:
            assert is_acquired
    assert await db.fetch_rows("TABLE leases") == []


async def test_a_held_claim_is_renewed(db, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_TTL_SECONDS", 1)
    await store_pending_events(db, 1)

    async with claims.hold_claim(db, await claim_events(db)):
        await db.execute("UPDATE claims SET lease_until = now()")
        async with asyncio.timeout(10):
            while await db.fetch_rows("SELECT 1 FROM claims WHERE lease_until < now()"):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert await reaper.ClaimReaper(db).end_expired_claims() == 0


async def test_one_worker_wins_each_probe_and_only_a_probe_ends_the_pause(db):
    def record_outcome(kind, is_probe):
        return pauses.record_destination_outcomes(db, "crm", [Outcome(kind)], failed_request_count=1, is_probe=is_probe)

    assert await record_outcome(OutcomeKind.CREDENTIALS, is_probe=False)
    assert not await pauses.try_acquire_probe(db, "crm")
    await db.execute("UPDATE destinations SET probe_at = now()")

    assert sum(await asyncio.gather(*(pauses.try_acquire_probe(db, "crm") for _ in range(4)))) == 1
    assert await record_outcome(OutcomeKind.SUCCESS, is_probe=False)
    assert not await record_outcome(OutcomeKind.SUCCESS, is_probe=True)


async def test_no_probe_ends_an_operators_pause(db):
    await pauses.pause_destination(db, ACTOR, "crm")

    for kind in OutcomeKind.RATE_LIMITED, OutcomeKind.SUCCESS:
        await pauses.record_destination_outcomes(db, "crm", [Outcome(kind)], failed_request_count=1, is_probe=True)

    assert (await pauses.fetch_destination_pauses(db))["crm"].paused_by == "operator"


async def test_wait_outcomes_do_not_count_as_failures(db):
    outcomes = [Outcome(OutcomeKind.WAIT)]

    assert not await pauses.record_destination_outcomes(db, "crm", outcomes, failed_request_count=99, is_probe=False)


@pytest.mark.parametrize("count", [1, 3, 100])
async def test_the_rate_limiter_reserves_at_most_count_slots_in_any_window(db, count):
    reservations = [rate_limits.reserve_rate_limit_slot(db, "crm", Rate(count, 3600)) for _ in range(2 * count + 1)]

    delays = sorted(await asyncio.gather(*reservations))

    assert delays[0] == 0
    assert all(later - earlier > 3600 for earlier, later in zip(delays, delays[count:], strict=False))
