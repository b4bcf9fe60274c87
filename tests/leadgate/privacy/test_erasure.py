from datetime import UTC, datetime

import pytest

from blocks.local.store import save_local_records
from leadgate.domain.delivery import Delivery
from leadgate.domain.outcome import Outcome, OutcomeKind
from leadgate.queue import pauses
from leadgate.search.filters import EVENT_STATUSES
from tests.support.ledger import ADA_EMAIL

BOB = "bob@example.com"


async def find_tables_containing(db, text):
    """Search every table, so that a table added later is covered too."""
    tables = await db.fetch_rows("SELECT tablename AS name FROM pg_tables WHERE schemaname = 'public'")
    return [
        table.name
        for table in tables
        if await db.fetch_rows(
            t"SELECT FROM {table.name:i} AS t WHERE t::text ~* {text} OR t::text ~ {text.encode().hex()}"
        )
    ]


async def test_erasure_removes_personal_data_from_every_table(ledger, cli):
    rejection = Outcome(OutcomeKind.TERMINAL, "INVALID_EMAIL", f"{ADA_EMAIL} of Lovelace was refused.")
    ids = [await ledger.add_event(status, name="Lovelace") for status in EVENT_STATUSES]
    await ledger.add_event("rejected", key=ADA_EMAIL, name="Lovelace", outcome=rejection)
    await ledger.receive_event(key=ADA_EMAIL, name="Countess Lovelace")
    credentials_error = Outcome(OutcomeKind.CREDENTIALS, "HTTP 403", f"No access to {ADA_EMAIL.upper()}")
    await pauses.record_destination_outcomes(
        ledger.db, "crm", [credentials_error], failed_request_count=1, is_probe=False
    )
    for statement in (
        """INSERT INTO contacts (person_id, email, answers, field_versions)
           SELECT id, email, '{}', '{}' FROM people""",
        "INSERT INTO records VALUES (%(id)s, 'events', 'k', now(), %(email)s)",
        """INSERT INTO crm_links
               (person_id, account, destination, record_id, field_versions, revision)
           SELECT id, 'hubspot 1', 'old-crm', '77', '{}', 1 FROM people""",
    ):
        await ledger.db.execute(statement, {"email": ADA_EMAIL, "id": ids[2]})
    assert len(await find_tables_containing(ledger.db, ADA_EMAIL)) == 9

    report = (await cli("erase", "Ada@Example.com", "--yes", "--json")).json

    for text in (ADA_EMAIL, "Lovelace"):
        assert await find_tables_containing(ledger.db, text) == []
    assert await find_tables_containing(ledger.db, "crm.example") == ["records_to_delete"]
    assert await ledger.fetch_statuses(*ids) == [s if s == "delivered" else "ignored" for s in EVENT_STATUSES]
    assert (len(report["events"]), report["stopped"], report["in_flight"]) == (9, 1, 1)
    assert [(r["destination"], r["record_id"], r["record_url"]) for r in report["crm_records"]] == [
        ("crm", "501", "https://crm.example/501"),
        ("old-crm", "77", None),
    ]


@pytest.mark.parametrize(
    ("second_outcome", "expected"),
    [
        (None, ("ignored", "erased")),
        ("rejected", ("ignored", "erased")),
        ("delivered", ("delivered", None)),
        (Outcome(OutcomeKind.IGNORED, "no recipient"), ("delivered", None)),
    ],
    ids=["waiting", "rejected", "delivered", "skipped"],
)
async def test_an_erased_event_is_delivered_only_if_no_delivery_was_stopped(ledger, cli, second_outcome, expected):
    event_id = await ledger.add_fan_out_event(crm="delivered", warehouse=second_outcome)

    await cli("erase", ADA_EMAIL, "--yes")

    event = await ledger.fetch_event(event_id)
    assert (event.status, event.cause) == expected


async def test_erasing_a_conflict_keeps_the_original_event(ledger, cli):
    original_id = await ledger.add_event("delivered", BOB, key="k")
    conflict_id = await ledger.receive_event(ADA_EMAIL, key="k")
    before = await ledger.fetch_event(original_id)

    await cli("erase", ADA_EMAIL, "--yes")

    assert await ledger.fetch_event(original_id) == before
    assert await find_tables_containing(ledger.db, ADA_EMAIL) == []
    assert (await ledger.fetch_event(conflict_id)).revision == 0


async def test_retry_and_replay_do_not_restore_an_erased_event(ledger, cli):
    event_id = await ledger.add_event("rejected", key="evt_1", opaque=True)
    await cli("erase", ADA_EMAIL, "--yes")

    assert await ledger.receive_event(key="evt_1", name="Other answers") == event_id
    assert "it is erased" in (await cli("replay", event_id, "--force")).err
    assert await find_tables_containing(ledger.db, ADA_EMAIL) == []
    assert "Erased" in (await cli("show", "evt_1")).out


async def test_worker_with_a_claim_writes_nothing_after_erasure(ledger, cli):
    claim = await ledger.begin_attempts(event_id := await ledger.receive_event())

    assert "may still land" in (await cli("erase", ADA_EMAIL, "--yes")).out
    await ledger.finish_attempts(claim, crm=Outcome(OutcomeKind.TERMINAL, "x", ADA_EMAIL))

    assert await find_tables_containing(ledger.db, ADA_EMAIL) == []
    event = await ledger.fetch_event(event_id)
    assert (event.status, event.cause) == ("ignored", "erased")
    assert event.revision > event.recorded


@pytest.mark.parametrize(("options", "code"), [([], 1), (["--dry-run", "--yes"], 0)])
async def test_erasure_requires_confirmation(ledger, cli, options, code):
    event_id = await ledger.add_event("delivered")

    assert (await cli("erase", ADA_EMAIL, *options)).code == code
    assert (await ledger.fetch_event(event_id)).email == ADA_EMAIL


async def test_local_record_is_erased_after_its_event_was_purged(ledger, cli):
    event_id = await ledger.receive_event(source="events")
    delivery = Delivery(event_id, "events", "k", datetime.now(UTC), f'{{"email": "{ADA_EMAIL}"}}')
    await save_local_records(ledger.db, [delivery])
    await ledger.db.execute("DELETE FROM events")

    assert "1 local record" in (await cli("erase", ADA_EMAIL, "--yes")).out
    assert await find_tables_containing(ledger.db, ADA_EMAIL) == []
