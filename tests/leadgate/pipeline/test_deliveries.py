"""Fan-out to several destinations, under replays and config changes."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from leadgate.domain.outcome import FollowUp, Outcome, OutcomeKind
from leadgate.ingestion.store import fetch_event_receipts
from leadgate.pipeline.claim_processor import ClaimProcessor
from leadgate.pipeline.services import DestinationHandle
from leadgate.queue import claims, pauses, replays
from leadgate.reports.counting import fold_all_counters
from leadgate.utils import retries
from tests.support.ledger import ACTOR
from tests.support.pipeline_harness import build_destination_toml, build_form_source_toml, build_http_destinations_toml

ADA_EMAIL = "ada@example.com"


def list_request_paths(endpoint):
    return sorted(request.path for request in endpoint.requests)


async def retry_event(harness, event_id):
    """Do what Retry in Prefect does, and return whether the event was replayed."""
    if claim := await replays.replay_and_claim_event(harness.db, event_id, harness.config.source_digests):
        async with claims.hold_claim(harness.db, claim):
            await ClaimProcessor(
                harness.runtime, harness.config, claim, harness.config.destinations
            ).run_without_prefect()
    return claim is not None


async def test_each_destination_has_its_own_status_attempts_and_record(harness, endpoint):
    harness.configure(
        build_form_source_toml(["good", "bad", "flaky", "local"])
        + build_http_destinations_toml(endpoint, "good", "bad", "flaky")
    )
    endpoint.scripts |= {"/bad": [400], "/flaky": [500, 200]}
    event_id = await harness.receive_event(email=ADA_EMAIL)

    await harness.run_until_idle()

    receipt = (await fetch_event_receipts(harness.db, [event_id]))[event_id]
    assert (receipt.status, receipt.attempts) == ("rejected", 2)
    assert "HTTP 400" in receipt.last_error
    assert receipt.deliveries == [
        {"destination": "bad", "status": "rejected", "attempts": 1},
        {"destination": "flaky", "status": "delivered", "attempts": 2},
        {"destination": "good", "status": "delivered", "attempts": 1},
        {"destination": "local", "status": "delivered", "attempts": 1},
    ]
    records = dict(await harness.db.fetch_rows("SELECT destination, record_id FROM deliveries"))
    assert records == {"bad": None, "flaky": "record-7", "good": "record-7", "local": "1"}
    assert len(harness.started_runs) == 1


async def test_an_event_is_pending_while_any_delivery_is_pending(harness, endpoint):
    harness.configure(build_form_source_toml(["a", "b"]) + build_http_destinations_toml(endpoint, "a", "b"))
    endpoint.scripts["/a"] = [400]
    await pauses.pause_destination(harness.db, ACTOR, "b")
    event_id = await harness.receive_event(email=ADA_EMAIL)

    await harness.run_until_idle()
    assert await harness.fetch_status(event_id) == "pending"
    await pauses.resume_destination(harness.db, ACTOR, "b")
    await harness.run_until_idle()

    assert await harness.fetch_status(event_id) == "rejected"
    assert await harness.fetch_deliveries(event_id) == {"a": ("rejected", 1), "b": ("delivered", 1)}


@pytest.mark.parametrize("method", ["replay", "retry"])
async def test_a_replay_resends_failures_and_adds_new_destinations(harness, endpoint, method):
    destinations_toml = build_http_destinations_toml(endpoint, "a", "b", "c")
    harness.configure(build_form_source_toml(["a", "b"]) + destinations_toml)
    endpoint.scripts["/b"] = [400, 200]
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_form_source_toml(["a", "b", "c"]) + destinations_toml)
    await (harness.replay_events(event_id) if method == "replay" else retry_event(harness, event_id))
    await harness.run_until_idle()

    assert list_request_paths(endpoint) == ["/a", "/b", "/b", "/c"]
    assert (await harness.fetch_status(event_id), (await harness.fetch_event(event_id)).cause) == ("delivered", None)


async def test_retry_of_a_delivered_lead_sends_only_to_a_new_destination(harness, endpoint):
    destinations_toml = build_http_destinations_toml(endpoint, "a", "b")
    harness.configure(build_form_source_toml("a") + destinations_toml)
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    assert not await retry_event(harness, event_id)
    harness.configure(build_form_source_toml(["a", "b"]) + destinations_toml)
    assert await retry_event(harness, event_id)

    assert list_request_paths(endpoint) == ["/a", "/b"]


async def test_a_replay_for_one_destination_does_not_change_the_others(harness, endpoint):
    destinations_toml = build_http_destinations_toml(endpoint, "a", "b", "c")
    harness.configure(build_form_source_toml(["a", "b"]) + destinations_toml)
    endpoint.scripts |= {"/a": [400, 200], "/b": [400, 200]}
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_form_source_toml(["a", "b", "c"]) + destinations_toml)
    await harness.replay_events(event_id, destinations=["a"])
    await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"a": ("delivered", 2), "b": ("rejected", 1)}


@pytest.mark.parametrize("state", ["paused", "exhausted", "replayed by its old name"])
async def test_an_unfinished_delivery_moves_to_its_renamed_destination(harness, endpoint, state):
    harness.configure(build_form_source_toml(["kept", "old"]) + build_http_destinations_toml(endpoint, "kept", "old"))
    endpoint.scripts["/old"] = [500]
    if state == "paused":
        await pauses.pause_destination(harness.db, ACTOR, "old")
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_form_source_toml(["kept", "new"]) + build_http_destinations_toml(endpoint, "kept", "new"))
    if state == "replayed by its old name":
        await harness.replay_events(event_id, destinations=["old"])
    await harness.skip_delays()
    await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"kept": ("delivered", 1), "new": ("delivered", 1)}
    assert await harness.fetch_status(event_id) == "delivered"
    assert (await harness.fetch_delivery_totals("old"), await harness.fetch_delivery_totals("new")) == (
        {},
        {"delivered": 1},
    )


def build_renamed_toml(endpoint, name):
    """Return a config in which the destination at /a is called `name`."""
    renamed_toml = build_destination_toml(name, type="http", url=f"{endpoint.url}/a")
    return build_form_source_toml([name, "b"]) + renamed_toml + build_http_destinations_toml(endpoint, "b")


async def test_a_rename_resends_only_on_a_forced_replay(harness, endpoint):
    harness.configure(build_renamed_toml(endpoint, "first"))
    await pauses.pause_destination(harness.db, ACTOR, "b")
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    for name in "second", "third":
        harness.configure(build_renamed_toml(endpoint, name))
        await harness.run_until_idle()
    await pauses.resume_destination(harness.db, ACTOR, "b")
    await harness.replay_events(event_id)
    await harness.run_until_idle()
    assert list_request_paths(endpoint) == ["/a", "/b"]

    await harness.replay_events(event_id, statuses=["delivered"])
    await harness.run_until_idle()
    assert list_request_paths(endpoint) == ["/a", "/a", "/b", "/b"]


async def test_a_renamed_destination_inherits_an_operator_pause(harness, endpoint):
    harness.configure(build_renamed_toml(endpoint, "old"))
    await pauses.pause_destination(harness.db, ACTOR, "old")
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_renamed_toml(endpoint, "new"))
    await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"new": ("pending", 0), "b": ("delivered", 1)}
    assert list(await pauses.fetch_destination_pauses(harness.db)) == ["new"]


async def test_a_discard_cancels_a_retry_but_not_a_request_in_flight(harness, endpoint, monkeypatch):
    harness.configure(build_form_source_toml(["a", "b"]) + build_http_destinations_toml(endpoint, "a", "b"))
    endpoint.scripts["/a"] = [500, 200]
    event_id = await harness.receive_event(email=ADA_EMAIL)
    # The test, the retry delay of `a` and the request to `b` each wait here before and after the discard.
    barrier = asyncio.Barrier(3)
    open_destination = harness.runtime.open_destination

    async def wait_for_discard(*_):
        await barrier.wait()
        await barrier.wait()

    async def open_blocking_destination(config, name):
        handle = await open_destination(config, name)

        async def deliver(deliveries):
            await wait_for_discard()
            return await handle.deliver(deliveries)

        return replace(handle, deliver=deliver) if name == "b" else handle

    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=wait_for_discard))
    monkeypatch.setattr(harness.runtime, "open_destination", open_blocking_destination)

    async with asyncio.timeout(30):
        await harness.dispatch()
        await barrier.wait()
        await harness.discard_events(event_id)
        await barrier.wait()
    await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"a": ("ignored", 1), "b": ("delivered", 1)}
    assert list_request_paths(endpoint) == ["/a", "/b"]


async def test_an_unrouted_destination_receives_no_pending_delivery(harness, endpoint):
    destinations_toml = build_http_destinations_toml(endpoint, "a", "b")
    harness.configure(build_form_source_toml(["a", "b"]) + destinations_toml)
    await pauses.pause_destination(harness.db, ACTOR, "b")
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_form_source_toml("a") + destinations_toml)
    await pauses.resume_destination(harness.db, ACTOR, "b")
    await harness.run_until_idle()

    assert (await harness.fetch_status(event_id), list_request_paths(endpoint)) == ("delivered", ["/a"])


async def test_a_redrive_adds_no_new_destination(harness, endpoint):
    destinations_toml = build_http_destinations_toml(endpoint, "a", "chat")
    harness.configure(build_form_source_toml("a") + destinations_toml)
    endpoint.scripts["/a"] = [500, 500, 500, 200]
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_form_source_toml(["a", "chat"]) + destinations_toml)
    await harness.skip_delays()
    await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"a": ("delivered", 4)}


async def test_a_pending_lead_is_extracted_again_after_a_config_change(harness, endpoint):
    harness.configure(build_form_source_toml("a") + build_http_destinations_toml(endpoint, "a"))
    await pauses.pause_destination(harness.db, ACTOR, "a")
    await harness.receive_event(email=ADA_EMAIL, q7="Acme")
    await harness.run_until_idle()

    harness.configure(
        build_form_source_toml("a", extra_toml='fields = { company = "q7" }')
        + build_http_destinations_toml(endpoint, "a")
    )
    await pauses.resume_destination(harness.db, ACTOR, "a")
    await harness.run_until_idle()

    assert [request.json["data"]["company"] for request in endpoint.requests] == ["Acme"]


async def test_totals_and_record_ids_stay_with_the_original_destination(harness, endpoint):
    harness.configure(build_form_source_toml("local") + build_http_destinations_toml(endpoint, "a"))
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    harness.configure(build_form_source_toml("a") + build_http_destinations_toml(endpoint, "a"))
    await harness.replay_events(event_id, statuses=["delivered"])
    await harness.run_until_idle()

    records = dict(await harness.db.fetch_rows("SELECT destination, record_id FROM deliveries"))
    assert records == {"local": "1", "a": "record-7"}
    await harness.db.execute("DELETE FROM events")
    await fold_all_counters(harness.db)
    assert await harness.fetch_delivery_totals("local") == await harness.fetch_delivery_totals("a") == {"delivered": 1}


async def test_a_discarded_lead_stays_undelivered_through_resume_and_retry(harness, endpoint):
    harness.configure(build_form_source_toml("a") + build_http_destinations_toml(endpoint, "a"))
    await pauses.pause_destination(harness.db, ACTOR, "a")
    pending_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()
    unextracted_id = await harness.receive_event(email="bo@example.com")

    await harness.discard_events(pending_id, unextracted_id)
    await pauses.resume_destination(harness.db, ACTOR, "a")
    await harness.run_until_idle()

    for event_id in pending_id, unextracted_id:
        assert not await retry_event(harness, event_id)
        event = await harness.fetch_event(event_id)
        assert (event.status, event.cause) == ("ignored", "discarded")
    assert endpoint.requests == []

    await harness.replay_events(pending_id, unextracted_id, statuses=["ignored"])
    await harness.run_until_idle()
    assert [await harness.fetch_status(event_id) for event_id in (pending_id, unextracted_id)] == ["delivered"] * 2


async def test_retry_does_not_send_a_discarded_delivery(harness, endpoint):
    harness.configure(build_form_source_toml(["a", "b"]) + build_http_destinations_toml(endpoint, "a", "b"))
    endpoint.scripts |= {"/a": [400, 200], "/b": [400, 200]}
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()

    await harness.discard_events(event_id, destinations=["b"])
    await retry_event(harness, event_id)

    assert await harness.fetch_deliveries(event_id) == {"a": ("delivered", 2), "b": ("ignored", 1)}


async def test_a_follow_up_fails_independently_and_is_delivered_once(harness, endpoint, monkeypatch):
    harness.configure(build_form_source_toml("crm") + build_http_destinations_toml(endpoint, "crm"))
    notes, outcomes = ([], [Outcome(OutcomeKind.SUCCESS), *[Outcome(OutcomeKind.CREDENTIALS, "HTTP 403")] * 3])

    async def deliver(deliveries):
        if not deliveries[0].part:
            return [Outcome(OutcomeKind.SUCCESS, record_id="7", follow_ups=(FollowUp("note", {"n": 1}),))]
        notes.append((deliveries[0].record_id, deliveries[0].details))
        return [outcomes.pop()]

    async def open_destination(config, name):
        return DestinationHandle(deliver, lambda: nullcontext(100), False, False)

    monkeypatch.setattr(harness.runtime, "open_destination", open_destination)
    event_id = await harness.receive_event(email=ADA_EMAIL)
    await harness.run_until_idle()
    assert await harness.fetch_deliveries(event_id) == {"crm": ("delivered", 1), "crm note": ("exhausted", 3)}
    assert (await harness.fetch_status(event_id), await pauses.fetch_destination_pauses(harness.db)) == (
        "delivered",
        {},
    )

    for statuses in ["exhausted"], ["delivered"]:
        await harness.replay_events(event_id, statuses=statuses)
        await harness.run_until_idle()

    assert await harness.fetch_deliveries(event_id) == {"crm": ("delivered", 2), "crm note": ("delivered", 4)}
    assert notes == [("7", {"n": 1})] * 4
