"""Carries erasures, withdrawals of consent and the audit log from a ledger into the backup that replaces it.

Both steps run in the restore's transaction: `snapshot_privacy_state` before the ledger is dropped, and
`apply_privacy_state` after the backup is loaded and migrated.
"""

from contextlib import suppress
from dataclasses import dataclass
from string.templatelib import Template
from uuid import UUID

import psycopg

from leadgate.config.loader import Config
from leadgate.config.routes import LOCAL
from leadgate.database.connection import Database
from leadgate.database.migrate import migrate_database
from leadgate.domain.actor import Actor
from leadgate.domain.consent import ConsentDecision, ConsentTimes
from leadgate.domain.errors import ConfigError
from leadgate.people.consents import PersonEvent, record_consent_decisions
from leadgate.people.lookup import PersonIdentifiers
from leadgate.people.store import lock_people
from leadgate.privacy.retention import retain_senders
from leadgate.privacy.store import erase_person_and_events
from leadgate.queue.pauses import pause_destination

RESTORE_PAUSE_CAUSE = "paused by a restore"
_EMAIL_PATTERN = r"[\w.+'-]+@[\w.-]+\w"

# `created_at` is the same in a ledger and in its backups.
_LEDGER_VERSION_QUERY = t"""
    SELECT (SELECT min(applied_at) FROM migrations) AS created_at, coalesce(greatest(
        (SELECT max(received_at) FROM events),
        (SELECT value::timestamptz FROM facts WHERE name = 'purged up to'),
        (SELECT max(erased_at) FROM erasures)), '-infinity') AS updated_at"""

# By the name of the temporary table. A row that is inserted whole is stored as jsonb, because the replaced ledger may
# be from a newer release and have more columns.
_SNAPSHOT_QUERIES = {
    "replaced_version": _LEDGER_VERSION_QUERY,
    "replaced_erasure_log": t"SELECT id, erased_at, is_mention FROM erasure_log",
    "replaced_tombstones": t"SELECT to_jsonb(erasures) AS data FROM erasures",
    "replaced_records_to_delete": t"SELECT to_jsonb(records_to_delete) AS data FROM records_to_delete",
    "replaced_audit_log": t"SELECT to_jsonb(audit_log) AS data FROM audit_log",
    "replaced_retained_ids": t"SELECT id FROM people UNION ALL SELECT id FROM events WHERE person_id IS NULL",
    "replaced_pauses": t"SELECT name FROM destinations WHERE cause = {RESTORE_PAUSE_CAUSE:l}",
    "replaced_withdrawals": t"""
        SELECT id, email, is_granted, decided_at, source, wording, withdrawn_at, trusted_grant_at,
            to_jsonb(people) AS person,
            ARRAY(SELECT to_jsonb(phones) FROM phones WHERE person_id = people.id) AS phones
        FROM consents JOIN people ON id = person_id WHERE withdrawn_at IS NOT NULL""",
}

# Executed in order, before the erasures.
_PREPARE_STATEMENTS = (
    # An erasure refuses an event that is being written, and no worker holds the backup's claims.
    "UPDATE claims SET lease_until = now()",
    "INSERT INTO erasure_log TABLE replaced_erasure_log ON CONFLICT DO NOTHING",
    """CREATE TEMPORARY TABLE merged_tombstones ON COMMIT DROP AS
       SELECT DISTINCT ON (hash) * FROM (
           SELECT replaced.* FROM replaced_tombstones, jsonb_populate_record(NULL::erasures, data) AS replaced
           UNION ALL TABLE erasures) AS tombstones
       ORDER BY hash, erased_at DESC, withdrawn_at DESC NULLS LAST""",
    # A tombstone that the backup has too was applied before the backup. Its person may have signed up again since.
    """CREATE TEMPORARY TABLE later_tombstones ON COMMIT DROP AS
       SELECT hash, erased_at FROM merged_tombstones EXCEPT SELECT hash, erased_at FROM erasures""",
    # A subquery under OR is executed for each row, and would scan these tables each time.
    "CREATE INDEX ON later_tombstones (hash)",
    "CREATE INDEX ON replaced_retained_ids (id)",
    "ANALYZE later_tombstones",
)

# Executed in order, after the erasures, which have stored the current time.
_RESTORE_ERASURE_TIMES_STATEMENTS = (
    "DELETE FROM erasures",
    "INSERT INTO erasures TABLE merged_tombstones",
    """UPDATE events SET erased_at = log.erased_at FROM erasure_log AS log
       WHERE events.id = log.id AND events.erased_at > log.erased_at""",
)

# Executed in order. They give each withdrawal a person in the restored ledger.
_RESOLVE_WITHDRAWALS_STATEMENTS = (
    "DELETE FROM replaced_withdrawals WHERE id IN (SELECT id FROM erasure_log)",
    # The migration of a backup from 0.1.0 generates new ids.
    "UPDATE replaced_withdrawals AS later SET id = people.id FROM people WHERE people.email = later.email",
    """INSERT INTO people
       SELECT (jsonb_populate_record(NULL::people, person || jsonb_build_object('id', id, 'has_leads', false))).*
       FROM replaced_withdrawals
       ON CONFLICT (id) DO UPDATE SET email = excluded.email WHERE people.email IS NULL""",
    # A person who has phones in the backup keeps those, because only one may identify them.
    """INSERT INTO phones
       SELECT (jsonb_populate_record(NULL::phones, phone || jsonb_build_object('person_id', id))).*
       FROM replaced_withdrawals, unnest(phones) AS phone WHERE NOT EXISTS (SELECT FROM phones WHERE person_id = id)
       ON CONFLICT DO NOTHING""",
)
# The backup may have been written between two batches of an action.
_MERGE_AUDIT_LOG_SQL = """
    INSERT INTO audit_log AS entry
    SELECT replaced.* FROM replaced_audit_log, jsonb_populate_record(NULL::audit_log, data) AS replaced
    ON CONFLICT (id) DO UPDATE SET count = excluded.count, event_id = excluded.event_id
    WHERE excluded.count > entry.count"""
_WITHDRAW_LOCAL_CONSENT_SQL = """
    UPDATE contacts SET consent = false, consent_text = wording, revision = revision + 1, updated_at = now()
    FROM consents WHERE contacts.person_id = consents.person_id AND NOT is_granted AND consent IS NOT false"""


@dataclass(frozen=True)
class RestoreSummary:
    # True if the replaced ledger had every erasure and withdrawal since the backup.
    is_complete: bool
    paused_destinations: list[str]
    # These count only what was applied to the backup.
    erased_event_count: int = 0
    erased_person_count: int = 0
    withdrawal_count: int = 0


async def snapshot_privacy_state(db: Database) -> bool:
    """Copy the ledger's erasures and withdrawals to temporary tables. Return False if it is too damaged to read."""
    try:
        async with db.transaction() as connection:
            # ConfigError: the ledger is from a newer release, which may still have these tables.
            with suppress(ConfigError):
                await migrate_database(db)
            # The same migrations may run on the backup, and create the same temporary tables.
            await connection.execute("DISCARD TEMP")
            await connection.execute("LOCK TABLE events, people, consents, erasures")
            for name, query in _SNAPSHOT_QUERIES.items():
                await connection.execute(t"CREATE TEMPORARY TABLE {name:i} ON COMMIT DROP AS {query:q}")
                await connection.execute(t"ANALYZE {name:i}")
    except psycopg.ProgrammingError, psycopg.InternalError, psycopg.DataError, psycopg.IntegrityError:
        return False
    return True


async def apply_privacy_state(
    db: Database, actor: Actor, config: Config | None, *, has_snapshot: bool
) -> RestoreSummary:
    """Apply the snapshot to the restored ledger. If it does not continue the backup, also pause the destinations."""
    destinations = config.destinations if config else {}
    local_destinations = {LOCAL, *(name for name, table in destinations.items() if table.get("type") == LOCAL)}
    if not has_snapshot:
        return RestoreSummary(False, await _pause_destinations(db, actor, {*destinations}, local_destinations))
    await db.execute(_MERGE_AUDIT_LOG_SQL)
    # False for a newly created ledger, another installation's, or a standby copy that is older than the backup.
    (is_complete,) = await db.fetch_column(
        t"""SELECT replaced.created_at = restored.created_at AND replaced.updated_at >= restored.updated_at
            FROM replaced_version AS replaced, ({_LEDGER_VERSION_QUERY:q}) AS restored"""
    )
    event_count, person_count = await _apply_erasures(db, local_destinations, is_complete=is_complete)
    await _merge_records_to_delete(db, is_complete=is_complete)
    withdrawal_count = await _apply_withdrawals(db)
    if is_complete:
        # A second restore must not end the pause that the first one began.
        paused = await db.fetch_column("SELECT name FROM replaced_pauses ORDER BY 1")
        await _set_restore_pause(db, actor, paused)
    else:
        paused = await _pause_destinations(db, actor, {*destinations}, local_destinations)
    return RestoreSummary(is_complete, paused, event_count, person_count, withdrawal_count)


async def _apply_erasures(db: Database, local_destinations: set[str], *, is_complete: bool) -> tuple[int, int]:
    """Erase what the replaced ledger erased after the backup. Return the numbers of events and of people."""

    def has_later_tombstone(identifier: Template, stored_at: Template) -> Template:
        return t"""EXISTS (SELECT FROM later_tombstones WHERE hash = sha256(convert_to({identifier:q}, 'UTF8'))
                               AND ({is_complete} OR erased_at >= {stored_at:q}))"""

    for statement in _PREPARE_STATEMENTS:
        await db.execute(statement)
    # Tombstones find what `erasure_log` cannot: erasures that predate it, and rows that have other ids in the backup.
    # A colleague with the same phone is among the retained ids.
    is_missing = t"NOT EXISTS (SELECT FROM replaced_retained_ids AS retained WHERE retained.id = restored.id)"
    person_ids = await db.fetch_column(
        t"""SELECT id FROM people JOIN erasure_log USING (id)
            UNION SELECT id FROM people AS restored
                WHERE {is_missing:q} AND {has_later_tombstone(t"restored.email", t"restored.created_at"):q}
            UNION SELECT id FROM people AS restored JOIN phones ON person_id = id
                WHERE {is_complete} AND email IS NULL AND {is_missing:q}
                    AND {has_later_tombstone(t"phones.phone", t"restored.created_at"):q}"""
    )
    event_ids = await db.fetch_column(
        t"""SELECT id FROM events JOIN erasure_log USING (id) WHERE events.erased_at IS NULL
            UNION SELECT id FROM events AS restored WHERE person_id IS NULL AND ({is_missing:q} OR NOT {is_complete})
                AND {has_later_tombstone(t"restored.email", t"restored.received_at"):q}"""
    )
    await db.execute(
        t"""DELETE FROM records WHERE EXISTS (SELECT FROM erasure_log WHERE id = records.event_id)
                OR {has_later_tombstone(t"records.email", t"records.received_at"):q}"""
    )
    mention_ids = await db.fetch_column(
        t"SELECT id FROM erasure_log WHERE is_mention AND id = ANY({event_ids}::uuid[])"
    )
    # Values that contain these are removed from the senders' contacts. A mentioned person may have no row in `people`.
    mentioned_emails = await db.fetch_column(
        t"""SELECT DISTINCT match[1] FROM payloads, regexp_matches(lower(lead::text), {_EMAIL_PATTERN}, 'g') AS match
            WHERE event_id = ANY({mention_ids}::uuid[]) AND {has_later_tombstone(t"match[1]", t"now()"):q}"""
    )
    await _retain_surviving_senders(db, event_ids)
    person = PersonIdentifiers(person_ids, mentioned_emails, [])
    summary = await erase_person_and_events(db, None, person, event_ids, local_destinations, mention_ids=mention_ids)
    for statement in _RESTORE_ERASURE_TIMES_STATEMENTS:
        await db.execute(statement)
    return len(summary.events), len(summary.people)


async def _retain_surviving_senders(db: Database, event_ids: list[UUID]) -> None:
    """Keep each person whom the replaced ledger kept, although the backup has no other event of theirs."""
    last_event_ids = await db.fetch_column(
        t"""SELECT id FROM events AS erased
            WHERE id = ANY({event_ids}::uuid[]) AND person_id IN (TABLE replaced_retained_ids) AND NOT EXISTS (
                SELECT FROM events WHERE person_id = erased.person_id AND id <> ALL({event_ids}::uuid[]))"""
    )
    async with db.transaction() as connection:
        await retain_senders(connection, last_event_ids)


async def _merge_records_to_delete(db: Database, *, is_complete: bool) -> None:
    if is_complete:
        # The operator has deleted each record that the replaced ledger no longer lists.
        await db.execute("DELETE FROM records_to_delete")
    await db.execute(
        """INSERT INTO records_to_delete (erased_at, destination, record_id, record_url, is_certain, person_stays)
           SELECT erased_at, destination, record_id, record_url, is_certain, person_stays
           FROM replaced_records_to_delete, jsonb_populate_record(NULL::records_to_delete, data) AS later
           WHERE NOT EXISTS (SELECT FROM records_to_delete WHERE destination = later.destination
                                 AND (record_id = later.record_id OR erased_at = later.erased_at))
           ORDER BY id"""
    )


async def _apply_withdrawals(db: Database) -> int:
    """Merge the withdrawals into `consents`, which a worker checks before each delivery. Return how many are new."""
    for statement in _RESOLVE_WITHDRAWALS_STATEMENTS:
        await db.execute(statement)
    rows = await db.fetch_rows(
        """SELECT id, is_granted, decided_at, source, wording, withdrawn_at, trusted_grant_at
           FROM replaced_withdrawals AS later WHERE NOT EXISTS (
               SELECT FROM consents WHERE person_id = later.id AND withdrawn_at >= later.withdrawn_at
                   AND decided_at >= later.decided_at)"""
    )
    # The event is not in the backup, so the person's id takes the place of its id.
    decisions = {
        PersonEvent(person_id, person_id): ConsentDecision(
            is_granted, decided_at, source, wording, ConsentTimes(*times)
        )
        for person_id, is_granted, decided_at, source, wording, *times in rows
    }
    async with lock_people(db) as connection:
        await record_consent_decisions(connection, decisions)
    await db.execute(_WITHDRAW_LOCAL_CONSENT_SQL)
    return sum(not decision.is_granted for decision in decisions.values())


async def _pause_destinations(
    db: Database, actor: Actor, configured_names: set[str], local_destinations: set[str]
) -> list[str]:
    """Pause every destination outside the ledger, and return their names."""
    stored_names = await db.fetch_set(
        """SELECT jsonb_object_keys(value::jsonb) FROM facts WHERE name = 'destinations'
           UNION SELECT destination FROM deliveries WHERE status IN ('pending', 'processing', 'exhausted')"""
    )
    names = sorted((configured_names | stored_names) - local_destinations)
    await _set_restore_pause(db, actor, names)
    return names


async def _set_restore_pause(db: Database, actor: Actor, names: list[str]) -> None:
    for name in names:
        await pause_destination(db, actor, name, RESTORE_PAUSE_CAUSE)
