"""The erasure transaction. An erased event keeps its row and the hash of its key, so that a retry is a repeat."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from uuid import UUID

from pydantic_core import to_json

from leadgate.audit.recording import AuditEntry
from leadgate.database.connection import Connection, Database, fetch_as
from leadgate.domain.actor import Actor
from leadgate.domain.errors import LeadgateError
from leadgate.forms.deletion import erase_form_questions
from leadgate.people import lookup
from leadgate.people.lookup import PersonIdentifiers
from leadgate.people.store import lock_people
from leadgate.privacy import suppression_list
from leadgate.privacy.local_values import remove_local_values
from leadgate.privacy.retention import MAY_HAVE_WRITTEN_CONDITION, retain_senders
from leadgate.queue import replays
from leadgate.queue.attempts import ACTION_ERASED, log_event_action

EMPTY_PERSON_IDENTIFIERS = PersonIdentifiers([], [], [])

# Executed in order. Personal data in a new table needs a statement here, or a cascade from `people` or `payloads`.
_ERASE_STATEMENTS = (
    # The reason for a pause can quote a lead.
    """UPDATE destinations SET reason = NULL
       WHERE EXISTS (SELECT FROM unnest(%(identifiers)s::text[]) AS identifier
                     WHERE strpos(lower(reason), identifier) > 0)
           OR reason IN (SELECT reason FROM attempts WHERE event_id = ANY(%(event_ids)s::uuid[]))""",
    "UPDATE attempts SET reason = NULL WHERE event_id = ANY(%(event_ids)s::uuid[])",
    # A person who is kept can have the erased text in an unconfirmed write, or as the reason for an opt-out.
    """UPDATE crm_links SET replaced = nullif(replaced - %(event_ids)s::uuid[]::text[], '{}')
       WHERE person_id IN (SELECT person_id FROM events WHERE id = ANY(%(event_ids)s::uuid[]))
           AND replaced IS NOT NULL""",
    """UPDATE consents SET wording = NULL
       WHERE person_id IN (SELECT person_id FROM events WHERE id = ANY(%(event_ids)s::uuid[]))
           AND EXISTS (SELECT FROM unnest(%(identifiers)s::text[]) AS identifier
                       WHERE strpos(lower(wording), identifier) > 0)""",
    # Cascades to `summaries`, `supplied_values` and `sheet_appends`.
    "DELETE FROM payloads WHERE event_id = ANY(%(event_ids)s::uuid[])",
    "DELETE FROM crm_related WHERE event_id = ANY(%(event_ids)s::uuid[])",
    "DELETE FROM records WHERE email = ANY(%(emails)s::text[]) OR event_id = ANY(%(event_ids)s::uuid[])",
    # Clearing `claim`, here and in `events`, stops a worker that holds the event from writing its result.
    """UPDATE deliveries SET claim = NULL, due_at = NULL, last_error = NULL, details = NULL, owner = NULL,
           record_id = NULL, record_url = NULL, finished_at = coalesce(finished_at, now()),
           status = CASE WHEN first_delivered_at IS NULL THEN 'ignored' ELSE 'delivered' END,
           -- 'erased' marks a delivery that its destination lacks, which keeps the event from being `delivered`.
           cause = CASE WHEN status = 'ignored' AND cause <> 'discarded' THEN cause
                        WHEN first_delivered_at IS NULL THEN 'erased' END
       WHERE event_id = ANY(%(event_ids)s::uuid[])""",
    # A person who is kept loses the phones that only the erased events had.
    """DELETE FROM phones
       WHERE (phone, person_id) IN (SELECT phone, person_id FROM events WHERE id = ANY(%(event_ids)s::uuid[]))
           AND NOT EXISTS (SELECT FROM purged_people WHERE person_id = phones.person_id)
           AND NOT EXISTS (SELECT FROM events WHERE (phone, person_id) = (phones.phone, phones.person_id)
                               AND id <> ALL(%(event_ids)s::uuid[]))""",
    "UPDATE second_copies SET fingerprint = NULL WHERE event_id = ANY(%(event_ids)s::uuid[])",
    # A pull may find the same submission under another id. It then recognizes the erased event by this hash.
    """INSERT INTO erased_events
       SELECT id, hash FROM events, coalesce(match_hash, sha256(convert_to(coalesce(email, phone), 'UTF8'))) AS hash
       WHERE id = ANY(%(event_ids)s::uuid[]) AND hash IS NOT NULL AND source IN (SELECT source FROM pulls)
       ON CONFLICT DO NOTHING""",
    # A key can be an email or a phone, and conflicting events share it.
    """UPDATE events SET key_text = '' WHERE NOT key_is_opaque AND id = ANY(%(event_ids)s::uuid[] || ARRAY(
           SELECT id FROM events
           WHERE conflicts_with = ANY(%(event_ids)s::uuid[]) AND lower(key_text) = ANY(%(identifiers)s::text[])))""",
    """UPDATE events SET erased_at = now(), email = NULL, phone = NULL, person_id = NULL, fingerprint = NULL,
           match_hash = NULL, last_error = NULL, claim = NULL, due_at = NULL,
           read_status = CASE WHEN EXISTS (SELECT FROM deliveries WHERE event_id = id OFFSET 0)
                              THEN 'read' ELSE 'ignored' END,
           cause = CASE WHEN status IN ('delivered', 'ignored') THEN cause ELSE 'erased' END,
           -- Has the event's flow run, if there is one, recorded again without the record id.
           revision = revision + (conflicts_with IS NULL OR released)::int
       WHERE id = ANY(%(event_ids)s::uuid[])""",
    "SELECT sum_up_events(%(event_ids)s::uuid[])",
    # Cascades to `phones`, `aliases`, `contacts`, `crm_links`, `purged_people` and `purged_event_digests`.
    "DELETE FROM people WHERE id = ANY(%(person_ids)s::uuid[])",
)


class ErasureChangedError(LeadgateError):
    """The erasure would not have the effect that was confirmed."""

    def __init__(self) -> None:
        super().__init__("Nothing was erased, because the effect is no longer the one that was shown. Review it again.")


@dataclass(frozen=True)
class ResidualCrmRecord:
    """A record at a destination that the operator must delete or check."""

    destination: str
    # None if the destination returned no id.
    record_id: str | None
    record_url: str | None
    # False if the write is unconfirmed, so that the record may not exist.
    is_certain: bool
    # True if the record is kept, and only the values from the erased events must be removed.
    person_stays: bool


@dataclass(frozen=True)
class RecordToDelete(ResidualCrmRecord):
    id: int
    erased_at: datetime


@dataclass(frozen=True)
class ErasureSummary:
    events: list[UUID]
    people: list[UUID]
    # The number of people who keep their contact, because they have other events or sent only a mention.
    people_kept: int
    contacts: int
    # The number of rows in `records`: events without a person in the `local` destination.
    records: int
    # The number of events that were waiting, and the number that had a request in flight.
    stopped: int
    in_flight: int
    crm_records: list[ResidualCrmRecord]

    @property
    def is_empty(self) -> bool:
        return not (self.events or self.people or self.records)

    @property
    def digest(self) -> str:
        """Identifies the effect, so that an erasure can verify that it is the confirmed one."""
        return sha256(to_json([self.events, self.people, self.people_kept, self.records, self.crm_records])).hexdigest()


@dataclass(frozen=True)
class _ErasureScope:
    person: PersonIdentifiers
    # Includes `mention_ids`.
    event_ids: list[UUID]
    mention_ids: list[UUID]
    local_destinations: list[str]
    routes: Mapping[str, Sequence[str]]


async def erase_person_and_events(
    db: Database,
    actor: Actor | None,
    person: PersonIdentifiers,
    event_ids: Sequence[UUID],
    local_destinations: Collection[str],
    *,
    mention_ids: Sequence[UUID] = (),
    names: Collection[frozenset[str]] = (),
    routes: Mapping[str, Sequence[str]] | None = None,
    confirmed_digest: str | None = None,
    dry_run: bool = False,
) -> ErasureSummary:
    """Erase `person`, their events and `event_ids`, and any other person who has no event left.

    `mention_ids` are erased too, but their senders are kept. `names` are hashes of the person's names that `people`
    may lack. `routes` has each source's destinations, for events that were purged without a record of theirs.
    Raise ErasureChangedError if `confirmed_digest` is given and is not the summary's.
    `actor` is None for a restore, which repeats erasures that the audit log already has.
    """
    async with db.transaction() if dry_run else lock_people(db) as connection:
        person = await lookup.expand_person_identifiers(connection, person)
        cursor = await connection.execute(
            t"""SELECT id FROM events WHERE erased_at IS NULL
                    AND (id = ANY({[*event_ids, *mention_ids]}::uuid[]) OR person_id = ANY({person.ids}::uuid[]))
                ORDER BY id"""
        )
        event_ids = [event_id async for (event_id,) in cursor]
        mention_ids = list({*mention_ids} & {*event_ids})
        scope = _ErasureScope(person, event_ids, mention_ids, list(local_destinations), routes or {})
        if dry_run:
            return (await _compute_erasure_summary(connection, scope))[0]
        await replays.lock_events(connection, event_ids)
        # With these locks, a running delivery stores its record id before the summary is computed, or never.
        cursor = await connection.execute(
            t"SELECT name_hashes FROM people WHERE id = ANY({person.ids}::uuid[]) FOR UPDATE"
        )
        names = {*names, *[frozenset(name_hashes) async for (name_hashes,) in cursor]}
        await connection.execute(t"SELECT FROM deliveries WHERE event_id = ANY({event_ids}::uuid[]) FOR UPDATE")
        summary, kept_ids = await _compute_erasure_summary(connection, scope)
        if confirmed_digest not in (None, summary.digest):
            if summary.is_empty:
                # The confirmed erasure has already run.
                return summary
            raise ErasureChangedError
        identifiers = person.emails + person.phones
        await remove_local_values(connection, kept_ids, event_ids, mention_ids, identifiers, local_destinations)
        if mention_ids:
            await retain_senders(connection, mention_ids)
        await _erase_rows(connection, person._replace(ids=summary.people), event_ids)
        await connection.execute(t"UPDATE erasure_log SET is_mention = true WHERE id = ANY({mention_ids}::uuid[])")
        await suppression_list.save_erasure_tombstones(connection, person.emails, person.phones, names)
        await connection.execute(
            t"""INSERT INTO records_to_delete (destination, record_id, record_url, is_certain, person_stays)
                SELECT destination, record_id, record_url, is_certain, person_stays
                FROM json_populate_recordset(NULL::records_to_delete, {to_json(summary.crm_records).decode()}::json)"""
        )
        # With `identifiers`, even an empty erasure has saved tombstones.
        if actor and (identifiers or not summary.is_empty):
            await log_event_action(connection, actor, ACTION_ERASED, event_ids)
            person_count = len(summary.people)
            entry = AuditEntry(actor, "erase", f"and {person_count:,} {'person' if person_count == 1 else 'people'}")
            await entry.record(connection, len(event_ids), next(iter(event_ids), None))
    return summary


async def erase_events_without_person(connection: Connection, event_ids: list[UUID]) -> None:
    """Erase events that have no person and no delivery. The caller must have locked them."""
    await _erase_rows(connection, EMPTY_PERSON_IDENTIFIERS, event_ids)


async def _erase_rows(connection: Connection, person: PersonIdentifiers, event_ids: list[UUID]) -> None:
    identifiers = person.emails + person.phones
    params = {"event_ids": event_ids, "person_ids": person.ids, "emails": person.emails, "identifiers": identifiers}
    await erase_form_questions(connection, event_ids, identifiers)
    for statement in _ERASE_STATEMENTS:
        await connection.execute(statement, params)


async def _compute_erasure_summary(connection: Connection, scope: _ErasureScope) -> tuple[ErasureSummary, list[UUID]]:
    """Return the summary, and the ids of the affected people who are kept."""
    person, event_ids = scope.person, scope.event_ids
    cursor = await connection.execute(
        """WITH affected AS (
               SELECT DISTINCT person_id AS id FROM events
               WHERE id = ANY(%(event_ids)s::uuid[]) AND person_id IS NOT NULL
           ), erased AS (
               SELECT unnest(%(person_ids)s::uuid[]) AS id
               UNION SELECT id FROM affected
               WHERE NOT EXISTS (SELECT FROM purged_people WHERE person_id = affected.id) AND NOT EXISTS (
                   SELECT FROM events WHERE person_id = affected.id
                       AND (id <> ALL(%(event_ids)s::uuid[]) OR id = ANY(%(mention_ids)s::uuid[])))
           ), unfinished AS (
               SELECT EXISTS (SELECT FROM deliveries WHERE event_id = id AND status = 'processing' AND is_in_call
                              OFFSET 0) AS is_in_call
               FROM events WHERE id = ANY(%(event_ids)s::uuid[]) AND status IN ('pending', 'processing')
           )
           SELECT ARRAY(TABLE erased ORDER BY id) AS erased_ids, ARRAY(TABLE affected) AS affected_ids,
               (SELECT count(*) FROM contacts WHERE person_id = ANY(ARRAY(TABLE erased))) AS contact_count,
               (SELECT count(*) FROM records
                WHERE email = ANY(%(emails)s::text[]) OR event_id = ANY(%(event_ids)s::uuid[])) AS record_count,
               count(*) FILTER (WHERE NOT is_in_call) AS waiting_count,
               count(*) FILTER (WHERE is_in_call) AS in_call_count
           FROM unfinished""",
        {"event_ids": event_ids, "mention_ids": scope.mention_ids, "person_ids": person.ids, "emails": person.emails},
    )
    ((erased_ids, affected_ids, contact_count, record_count, waiting_count, in_call_count),) = await cursor.fetchall()
    # A person who is erased with their only event may share a CRM record with one who is kept.
    affected = await lookup.expand_person_identifiers(connection, PersonIdentifiers(affected_ids, [], []))
    kept_ids = list({*affected.ids} - {*erased_ids})
    crm_records = await _find_residual_records(connection, scope, erased_ids, kept_ids)
    summary = ErasureSummary(
        event_ids, erased_ids, len(kept_ids), contact_count, record_count, waiting_count, in_call_count, crm_records
    )
    return summary, kept_ids


async def _find_residual_records(
    connection: Connection, scope: _ErasureScope, erased_ids: list[UUID], kept_ids: list[UUID]
) -> list[ResidualCrmRecord]:
    """Return every record that a confirmed or unconfirmed write went to."""
    return await fetch_as(
        connection,
        ResidualCrmRecord,
        t"""WITH event AS (
                SELECT id, kind, coalesce(person_id = ANY({kept_ids}::uuid[]), false) OR (
                    id = ANY({scope.mention_ids}::uuid[]) AND (person_id = ANY({erased_ids}::uuid[])) IS NOT TRUE
                ) AS is_kept
                FROM events WHERE id = ANY({scope.event_ids}::uuid[])
            ), purged AS (
                SELECT * FROM purged_people WHERE person_id = ANY({erased_ids}::uuid[])
            ), written AS (
                SELECT destination, record_id, record_url, record_id IS NOT NULL AS is_certain, false AS is_kept
                FROM crm_links
                WHERE person_id = ANY({erased_ids}::uuid[]) AND (record_id IS NOT NULL OR unconfirmed_write IS NOT NULL)
                UNION ALL
                SELECT destination, record_id, record_url, first_delivered_at IS NOT NULL, is_kept
                FROM event JOIN deliveries ON event_id = id
                WHERE event_id = ANY({scope.event_ids}::uuid[]) AND ({MAY_HAVE_WRITTEN_CONDITION:q}
                    -- The erasure stops this opt-out, and its destination may have the person from elsewhere.
                    OR kind = 'opt_out' AND status <> 'ignored' AND part = '' AND NOT is_kept)
                UNION ALL
                -- A correction sends another email, and `deliveries` has only the last Message-ID.
                SELECT destination, message_id, NULL, is_confirmed, is_kept FROM event JOIN email_sends ON event_id = id
                WHERE event_id = ANY({scope.event_ids}::uuid[]) AND message_id IS NOT NULL
                UNION ALL
                SELECT unnest(destinations), NULL, NULL, true, false FROM purged
                UNION ALL
                SELECT destination, NULL, NULL, false, false FROM purged, unnest(sources) AS source,
                    jsonb_array_elements_text({to_json(scope.routes).decode()}::jsonb -> source) AS destination
                WHERE has_unknown_destinations
            )
            SELECT destination, record_id, max(record_url) AS record_url, bool_or(is_certain) AS is_certain,
                is_kept OR EXISTS (
                    SELECT FROM crm_links WHERE person_id = ANY({kept_ids}::uuid[])
                        AND (destination, record_id) = (written.destination, written.record_id) OFFSET 0
                ) AS person_stays
            FROM written WHERE destination <> ALL({scope.local_destinations}::text[]) AND (
                record_id IS NOT NULL
                OR (destination, is_kept) NOT IN (SELECT destination, is_kept FROM written WHERE record_id IS NOT NULL)
                -- The emails of purged events are not among those that are listed by Message-ID.
                OR destination IN (SELECT unnest(destinations) FROM purged INTERSECT
                                   SELECT destination FROM email_sends
                                   WHERE event_id = ANY({scope.event_ids}::uuid[])))
            GROUP BY 1, 2, 5 ORDER BY 1, 2, 5""",
    )


async def fetch_records_to_delete(db: Database) -> list[RecordToDelete]:
    return await db.fetch_as(RecordToDelete, "SELECT * FROM records_to_delete ORDER BY id DESC")


async def mark_records_deleted(db: Database, actor: Actor, ids: Sequence[int]) -> None:
    async with db.transaction() as connection:
        cursor = await connection.execute(
            t"DELETE FROM records_to_delete WHERE id = ANY({list(ids)}::numeric[]) RETURNING destination"
        )
        if destinations := [destination async for (destination,) in cursor]:
            entry = AuditEntry(actor, "mark_deleted", ", ".join(sorted({*destinations})))
            await entry.record(connection, len(destinations))
