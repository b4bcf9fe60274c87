"""A restore keeps the erasures and withdrawals that came after its backup."""

from dataclasses import replace

import pytest

from leadgate.database.single_transaction import open_single_transaction
from leadgate.privacy import restore
from leadgate.privacy.erasure import erase_person_events, select_events_to_erase
from leadgate.privacy.store import fetch_records_to_delete
from leadgate.queue.pauses import fetch_destination_pauses, pause_destination, resume_destination
from leadgate.users import store as user_store
from leadgate.users.accounts import BUILT_IN_ADMIN
from leadgate.users.sessions import SessionStore
from leadgate_cli.commands import backup
from tests.support.ledger import ACTOR, fetch_audit_entries
from tests.support.operator_fixtures import purge_all_events
from tests.support.pipeline_harness import build_form_source_toml, build_http_destinations_toml
from tests.support.users import ADMIN_ACTOR
from tests.upgrade.dumps import load_dump

ANN, BOB, CY, DEE, EVE = (f"{name}@example.com" for name in ("ann", "bob", "cy", "dee", "eve"))
PHONE = "+12025550141"


@pytest.fixture
def pipeline(ledger, harness, endpoint):
    harness.configure(build_form_source_toml(["local", "hook"]) + build_http_destinations_toml(endpoint, "hook"))
    return harness


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "ledger.dump"


@pytest.fixture
def run_command(cli, monkeypatch):
    """Run a command that must succeed. The test's own idle connections do not count as a use of the ledger."""
    inspect_database = backup.inspect_database

    async def inspect_tables(db):
        return (await inspect_database(db))[0], 0

    async def run_successfully(*arguments):
        result = await cli(*arguments)
        assert result.code == 0, result.err
        return result

    monkeypatch.setattr(backup, "inspect_database", inspect_tables)
    return run_successfully


async def submit(pipeline, **answers):
    event_id = await pipeline.receive_event(**answers)
    await pipeline.run_until_idle()
    return event_id


async def test_restore_keeps_later_erasures(pipeline, db, run_command, backup_path, endpoint):
    await submit(pipeline, email=CY, name="Cy Old")
    await run_command("erase", CY, "--yes")
    await submit(pipeline, email=CY, name="Cy New")
    await submit(pipeline, email=ANN, name="Ann Lee")
    uwe = await submit(pipeline, phone=PHONE, name="Uwe Roth")
    await submit(pipeline, phone=PHONE, name="Clara Falk")
    single_event = await submit(pipeline, email=BOB, company="Wrong", message="Sent by mistake")
    mention = await submit(
        pipeline, email=DEE, company="Kept", job_title=f"Assistant to {EVE}", message=f"Please ask {EVE}"
    )
    await pause_destination(db, ACTOR, "hook")
    await submit(pipeline, email=ANN, company="Waiting")
    await pipeline.receive_event(email=ANN, company="Unextracted")
    await run_command("backup", backup_path)
    await submit(pipeline, email=BOB, company="Later")
    await run_command("erase", ANN, "--yes")
    await run_command("erase", (await pipeline.fetch_event(uwe)).person_id, "--yes")
    await run_command("erase", "--event", single_event, "--yes")
    mentions = await select_events_to_erase(db, pipeline.config, EVE, [])
    await erase_person_events(db, ACTOR, pipeline.config, replace(mentions, selected_mention_ids=[mention]))
    await run_command("erase", "--done", (await fetch_records_to_delete(db))[-1].id)
    await purge_all_events(db)
    queries = "SELECT * FROM erasures ORDER BY hash", "SELECT erased_at, destination FROM records_to_delete ORDER BY id"
    expected = [await db.fetch_rows(query) for query in queries]
    request_count, audit_entries = len(endpoint.requests), await fetch_audit_entries(db)

    result = await run_command("restore", backup_path, "--yes")
    *kept_entries, restore_entry = await fetch_audit_entries(db)
    assert kept_entries == audit_entries
    assert [entry[1:] for entry in (audit_entries[2], restore_entry)] == [("backup", 9, ""), ("restore", 9, "")]
    await resume_destination(db, ACTOR, "hook")
    await pipeline.run_until_idle()

    assert "the erasure of 6 events" in result.out
    assert result.err == ""
    assert len(endpoint.requests) == request_count
    assert [await db.fetch_rows(query) for query in queries] == expected
    assert await db.fetch_set("SELECT lead->>'last_name' FROM payloads") == {"New", "Falk"}
    contacts = await db.fetch_set("SELECT concat_ws(' ', email, last_name, company, job_title, message) FROM contacts")
    assert contacts == {f"{CY} New", "Falk", BOB, f"{DEE} Kept"}


async def test_restore_keeps_later_withdrawals(pipeline, db, run_command, backup_path, endpoint):
    await pause_destination(db, ACTOR, "hook")
    await submit(pipeline, email=ANN, newsletter="yes")
    await submit(pipeline, email=CY, newsletter="yes")
    await pipeline.receive_event(email=BOB, newsletter="yes")
    await run_command("backup", backup_path)
    await pipeline.run_until_idle()
    await pipeline.receive_events([{"kind": "opt_out", "email": email} for email in (ANN, BOB, DEE)])
    await pipeline.run_until_idle()

    result = await run_command("restore", backup_path, "--yes")

    assert "3 withdrawals" in result.out
    assert await db.fetch_set("SELECT email FROM contacts WHERE consent") == {CY}
    await submit(pipeline, email=DEE, newsletter="yes", submitted_at="2026-01-01T00:00:00Z")
    await resume_destination(db, ACTOR, "hook")
    await pipeline.run_until_idle()
    sent = {request.json["data"]["email"]: request.json["data"]["consent"] for request in endpoint.requests}
    assert sent == {ANN: False, BOB: False, CY: True, DEE: False}


async def test_restore_ends_sessions_and_keeps_later_changes_of_users(ledger, db, run_command, backup_path):
    for email in (ANN, BOB):
        await user_store.add_user(db, ADMIN_ACTOR, email, "admin", None)
    await SessionStore(db, "password").create_session(BUILT_IN_ADMIN)
    await run_command("backup", backup_path)
    await user_store.remove_user(db, ADMIN_ACTOR, ANN)
    await user_store.set_role(db, ADMIN_ACTOR, BOB, "viewer")

    await run_command("restore", backup_path, "--yes")

    assert await db.fetch_rows("SELECT email, role FROM users") == [(BOB, "viewer")]
    assert await db.fetch_rows("TABLE sessions") == []
    # As in a new installation.
    await db.execute("DELETE FROM users; UPDATE migrations SET applied_at = now()")
    assert f"users are the backup's: {ANN}, {BOB}." in (await run_command("restore", backup_path, "--yes")).err


async def test_restore_over_a_ledger_erases_from_a_backup_of_0_1(ledger, db, run_command, backup_path):
    await load_dump(db, "release_0_1.sql")
    await run_command("backup", backup_path)
    await run_command("restore", backup_path, "--yes")
    erased_email, *other_emails = await db.fetch_column("SELECT email FROM people ORDER BY 1")
    await run_command("erase", erased_email, "--yes")

    result = await run_command("restore", backup_path, "--yes")

    assert result.err == ""
    assert await db.fetch_column("SELECT email FROM people ORDER BY 1") == other_emails
    assert erased_email not in await db.fetch_set("SELECT email FROM events")


async def test_failure_while_applying_erasures_changes_nothing(ledger, db, cli, run_command, backup_path, monkeypatch):
    await ledger.add_event("delivered", ANN)
    await run_command("backup", backup_path)
    await run_command("erase", ANN, "--yes")
    monkeypatch.setattr(restore, "_WITHDRAW_LOCAL_CONSENT_SQL", "SELECT 1 / 0")

    result = await cli("restore", backup_path, "--yes")

    assert "Nothing was changed" in result.err
    assert await db.fetch_column("SELECT count(*) FROM erasures UNION ALL SELECT count(*) FROM people") == [1, 0]


@pytest.mark.parametrize(
    "statement",
    [
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        "UPDATE migrations SET applied_at = now()",
        "DELETE FROM events",
        "DROP TABLE erasures",
    ],
    ids=["empty database", "another ledger", "older ledger", "damaged ledger"],
)
async def test_restore_without_a_later_ledger_pauses_destinations(ledger, db, run_command, backup_path, statement):
    await ledger.add_event("pending", ANN)
    await run_command("backup", backup_path)
    await db.execute(statement)

    result = await run_command("restore", backup_path, "--yes")

    assert "People who were erased since then are back" in result.err
    assert "leadgate resume crm" in result.err
    assert (await fetch_audit_entries(db))[-1].detail == "entries made after the backup may be missing"
    assert [*await fetch_destination_pauses(db)] == ["crm"]


async def test_second_restore_keeps_the_pause_of_the_first(ledger, db, cli, run_command, backup_path):
    await run_command("backup", backup_path)
    await db.execute("UPDATE migrations SET applied_at = now()")
    await run_command("restore", backup_path, "--yes")

    await run_command("restore", backup_path, "--yes")

    result = await cli("status")
    assert "A restore paused it" in result.out + result.err


@pytest.mark.new_database
async def test_applying_erasures_reads_the_snapshot_in_linear_time(db):
    event_count = 3000
    await db.execute(
        t"""INSERT INTO events (id, source, key, key_text, email)
            SELECT gen_random_uuid(), 'form', sha256(int8send(n)), '', n || '@example.com'
            FROM generate_series(1, {event_count}::bigint) AS n"""
    )
    await db.execute("INSERT INTO records SELECT id, source, '', now(), '{}' FROM events")
    async with open_single_transaction(db) as transaction:
        # The snapshot then does not fit a hash table, like that of a large ledger.
        await transaction.execute("SET LOCAL work_mem = '64kB'; SET LOCAL hash_mem_multiplier = 1")
        await transaction.execute(
            """INSERT INTO erasures (hash, erased_at, identifies_alone)
               SELECT sha256(convert_to(email, 'UTF8')), now(), true FROM events"""
        )
        await restore.snapshot_privacy_state(transaction)
        await transaction.execute("DELETE FROM erasures; ANALYZE events, records")

        await restore.apply_privacy_state(transaction, ACTOR, None, has_snapshot=True)

        scanned_counts = await transaction.fetch_column(
            """SELECT seq_tup_read FROM pg_stat_xact_all_tables
               WHERE relname IN ('replaced_retained_ids', 'later_tombstones')"""
        )
    assert len(scanned_counts) == 2
    assert max(scanned_counts) < 20 * event_count
