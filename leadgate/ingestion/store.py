"""The deduplicating insert of events, and the handling of repeats and conflicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha256
from itertools import groupby
from typing import Any, NamedTuple
from uuid import UUID, uuid7

from psycopg.sql import as_string
from pydantic_core import to_json

from leadgate.database.connection import Connection, Database
from leadgate.domain.delivery import EventOrigin
from leadgate.ingestion.supersession import build_superseded_condition
from leadgate.ingestion.webhook_pull_dedup import DedupCandidate, pair_with_stored_events
from leadgate.sources.base import IncomingEvent
from leadgate.sources.dedupe_keys import hash_event_key
from leadgate.utils.text import sanitize_text

CONFLICT_CAUSE = "same key, other answers"
_CONFLICT_REASON = "Another body came first under this key. Compare them, then release or discard."

# Keys are inserted in sorted order, so that two processes with overlapping batches cannot deadlock. The subquery
# hides the number of rows from the planner, which would otherwise plan the statement again for each small batch.
INSERT_EVENTS_SQL = """
WITH incoming AS (
    SELECT * FROM unnest(
        (SELECT %(id)b::bytea[]), %(source)b::text[], %(key)b::bytea[], %(key_text)b::text[], %(opaque)b::boolean[],
        %(window)b::float8[], %(fingerprint)b::bytea[], %(email)b::text[], %(phone)b::text[], %(origin)b::text[],
        %(original)b::bytea[], %(body)b::bytea[], %(content_type)b::text[], %(submitted)b::float8[],
        %(dry_run)b::boolean[], %(match_hash)b::bytea[]
    ) WITH ORDINALITY AS incoming (raw_id, source, key, key_text, is_opaque, window_seconds, fingerprint, email, phone,
                                   origin, original_id, body, content_type, submitted_epoch, is_dry_run, match_hash,
                                   index),
    LATERAL (SELECT encode(raw_id, 'hex')::uuid AS id,
                    nullif(encode(original_id, 'hex'), '')::uuid AS conflicts_with) AS ids
), inserted AS (
    INSERT INTO events (id, source, key, key_text, key_is_opaque, key_expires_at, fingerprint, email, phone,
                        conflicts_with, status, read_status, finished_at, cause, last_error, origin, lane, submitted_at,
                        dry_run, match_hash)
    SELECT id, source, key, key_text, is_opaque, now() + make_interval(secs => nullif(window_seconds, 0)),
           fingerprint, nullif(email, ''), nullif(phone, ''), conflicts_with, coalesce(quarantine.status, 'pending'),
           coalesce(quarantine.status, 'pending'), quarantine.finished_at, quarantine.cause, quarantine.reason,
           origin, (origin = 'imported')::int, to_timestamp(nullif(submitted_epoch, 0)),
           CASE WHEN is_dry_run THEN 'held' END, nullif(match_hash, '')
    FROM incoming
    LEFT JOIN (VALUES ('quarantined', now(), %(cause)s, %(reason)s))
        AS quarantine (status, finished_at, cause, reason) ON conflicts_with IS NOT NULL
    WHERE NOT EXISTS (SELECT FROM purged_event_digests WHERE source = incoming.source
                          AND digest = sha256(incoming.key || incoming.fingerprint) AND expires_at > now() OFFSET 0)
    ORDER BY source, key, index
    ON CONFLICT (source, key) DO NOTHING
    RETURNING id
)
INSERT INTO payloads (event_id, body, content_type)
SELECT id, body, content_type FROM incoming WHERE id IN (TABLE inserted)
RETURNING uuid_send(event_id) AS id
"""

_IS_STORED_EVENT_SUPERSEDED = build_superseded_condition(
    t"SELECT existing.id, existing.person_id, existing.email, existing.received_at"
)
_IS_PURGED_EVENT_SUPERSEDED = build_superseded_condition(
    t"SELECT existing.event_id, existing.person_id, NULL::text, NULL::timestamptz"
)

# A separate statement, because the snapshot of the INSERT cannot see a row that was inserted concurrently.
# The first webhook for a pulled event is stored as its second copy, not as a repeat. Later ones are compared with it.
_RECORD_REPEATS_SQL = as_string(t"""
WITH incoming AS (
    SELECT id, source, key, fingerprint, window_seconds > 0 AS has_window,
           nullif(email, '') AS email, nullif(phone, '') AS phone
    FROM unnest(%(id)b::bytea[], %(source)b::text[], %(key)b::bytea[], %(fingerprint)b::bytea[],
                %(window)b::float8[], %(email)b::text[], %(phone)b::text[])
        AS incoming (id, source, key, fingerprint, window_seconds, email, phone)
), purged AS (
    SELECT incoming.id AS entry_id, existing.*, has_window AND {_IS_PURGED_EVENT_SUPERSEDED:q} AS is_superseded
    FROM incoming, LATERAL (
        SELECT * FROM purged_event_digests WHERE source = incoming.source
            AND digest = sha256(incoming.key || incoming.fingerprint) AND expires_at > now() LIMIT 1) AS existing
), matched AS (
    SELECT incoming.id AS entry_id, incoming.key, existing.id, existing.source, existing.status, existing.attempts,
           existing.last_error, uuid_send(existing.id) = incoming.id AS is_own_insert,
           coalesce(existing.key_expires_at <= now() OR (
               -- An event that a CAPTCHA stopped gives up its key to other answers.
               existing.read_status IN ('quarantined', 'ignored') AND NOT existing.released
               AND incoming.fingerprint <> existing.fingerprint
               AND (SELECT captcha <> 'passed' FROM payloads WHERE event_id = existing.id)
           ) OR has_window AND (
               -- An erased person can sign up again. An opaque key has the sender's id, so that is a retry.
               existing.erased_at IS NOT NULL AND NOT existing.key_is_opaque AND uuid_send(existing.id) <> incoming.id
               OR {_IS_STORED_EVENT_SUPERSEDED:q}), false) AS is_key_expired,
           existing.erased_at IS NULL AND coalesce(incoming.fingerprint <> CASE existing.origin
               WHEN 'pulled' THEN webhook.fingerprint ELSE existing.fingerprint END, false) AS is_conflict,
           existing.origin = 'pulled' AND coalesce(webhook.arrival_id = incoming.id, true) AS is_second_copy,
           CASE WHEN existing.erased_at IS NULL THEN incoming.fingerprint END AS fingerprint
    FROM incoming,
    LATERAL (SELECT * FROM events WHERE source = incoming.source AND key = incoming.key LIMIT 1) AS existing
    LEFT JOIN LATERAL (SELECT * FROM second_copies WHERE event_id = existing.id AND existing.origin = 'pulled' LIMIT 1)
        AS webhook ON true
    WHERE incoming.id NOT IN (SELECT entry_id FROM purged)
), paired AS (
    INSERT INTO second_copies
    SELECT id, source, key, fingerprint, entry_id FROM matched
    WHERE is_second_copy AND NOT (is_own_insert OR is_key_expired) ORDER BY id
    ON CONFLICT DO NOTHING
), counted AS (
    INSERT INTO repeats (event_id, source)
    SELECT id, source FROM matched WHERE NOT (is_own_insert OR is_key_expired OR is_conflict OR is_second_copy)
), counted_purged AS (
    INSERT INTO totals (hour, source, name, count)
    SELECT date_trunc('hour', now(), 'UTC'), source, 'repeat', count(*) FROM purged
    WHERE NOT is_superseded GROUP BY source
)
SELECT entry_id, id, status, attempts, last_error, is_own_insert, is_key_expired, is_conflict FROM matched
UNION ALL SELECT entry_id, event_id, status, attempts, NULL, false, is_superseded, false FROM purged
""")


@dataclass(slots=True)
class EventReceipt:
    """The response to a sender. For a repeat or a conflict, it describes the original event."""

    id: UUID
    status: str = "pending"
    duplicate: bool = False
    attempts: int = 0
    last_error: str | None = None
    conflict: bool = False
    # Set only by `fetch_event_receipts`: the destination, status and attempts of each delivery.
    deliveries: list[dict[str, Any]] | None = None


class _ExistingEventRow(NamedTuple):
    """The stored or purged event that has the key of the entry `entry_id`."""

    entry_id: bytes
    id: UUID
    status: str
    attempts: int
    last_error: str | None
    # The entry itself was stored by an earlier INSERT whose response was lost.
    is_own_insert: bool
    is_key_expired: bool
    is_conflict: bool


@dataclass(slots=True, eq=False, repr=False)
class IntakeEntry:
    """An event to store. `receipt` is set once everything for it has been committed."""

    source: str
    incoming_event: IncomingEvent
    _: KW_ONLY
    should_store_conflict: bool = True
    origin: EventOrigin = "pushed"
    # The `dry_run` of its source on receipt. A later change of that key does not apply to the event.
    is_dry_run: bool = False
    id: bytes = field(init=False)
    key: bytes = field(init=False)
    # The receipt of the event that this entry conflicts with.
    original_receipt: EventReceipt | None = None
    receipt: EventReceipt | None = None

    def __post_init__(self) -> None:
        # UUIDv7 is time-ordered, so inserts go to the last page of each index.
        self.id = uuid7().bytes
        self.key = hash_event_key(self.incoming_event.key)


async def store_intake_entries(db: Database, entries: Sequence[IntakeEntry]) -> None:
    """Store `entries` and set their receipts. After an error, it is safe to call again with the same entries."""
    await _apply_legacy_keys(db, entries)
    for batch in _split_by_answer_changes(entries):
        await _store_batch(db, batch)


def _split_by_answer_changes(entries: Sequence[IntakeEntry]) -> list[list[IntakeEntry]]:
    """Return three batches to store in order. The last two are empty unless a person's answers change in `entries`.

    An entry that repeats superseded answers is stored by a second INSERT, which must precede that person's later
    entries. So the batches hold each person's first run of equal answers, their middle runs, and their last run.
    """
    entries_by_person = defaultdict(list)
    for entry in entries:
        if identifier := entry.incoming_event.email or entry.incoming_event.phone:
            entries_by_person[identifier].append(entry)
    batch_indexes: dict[IntakeEntry, int] = {}
    for group in entries_by_person.values():
        if len(group) == 1 or not any(entry.incoming_event.dedup_window for entry in group):
            continue
        _, *later_runs = (list(run) for _, run in groupby(group, lambda entry: entry.incoming_event.fingerprint))
        for run in later_runs:
            is_last_run = run is later_runs[-1]
            for entry in run:
                batch_indexes[entry] = 2 if is_last_run else 1
                # A middle run follows other answers, so it is new. With its own key, one INSERT stores all such runs.
                if not is_last_run and entry.incoming_event.dedup_window:
                    entry.key = sha256(hash_event_key(entry.incoming_event.key) + run[0].id).digest()
    batches: list[list[IntakeEntry]] = [[], [], []]
    for entry in entries:
        batches[batch_indexes.get(entry, 0)].append(entry)
    return batches


async def _store_batch(db: Database, entries: Sequence[IntakeEntry]) -> None:
    while entries := [entry for entry in entries if entry.receipt is None]:
        if any(entry.incoming_event.id_may_differ for entry in entries):
            async with db.without_seqscan.transaction() as connection:
                inserted_ids = await insert_intake_entries(connection, entries)
        else:
            inserted_ids = await db.without_seqscan.fetch_set(INSERT_EVENTS_SQL, build_event_insert_params(entries))
        duplicates = {}
        for entry in entries:
            if entry.id in inserted_ids:
                entry.receipt = entry.original_receipt or EventReceipt(UUID(bytes=entry.id))
            else:
                duplicates[entry.id] = entry
        if duplicates:
            params = _build_key_params(list(duplicates.values()))
            rows = await db.without_seqscan.fetch_as(_ExistingEventRow, _RECORD_REPEATS_SQL, params)
            # An entry with an expired key gets no receipt, so it is inserted again.
            if expired := {row.id: duplicates[row.entry_id] for row in rows if row.is_key_expired}:
                await _free_keys(db, expired)
            for row in rows:
                if not row.is_key_expired:
                    _resolve_duplicate_key(duplicates[row.entry_id], row)


async def insert_intake_entries(connection: Connection, entries: Sequence[IntakeEntry]) -> set[bytes]:
    """Insert the `entries` that are new events, and return their ids. `connection` must be in a transaction."""
    # A conflicting entry already has a derived key, and a key with a window belongs to an edit.
    candidates = [
        DedupCandidate(entry.id, entry.source, entry.key, entry.origin, event)
        for entry in entries
        if (event := entry.incoming_event).id_may_differ and not (entry.original_receipt or event.dedup_window)
    ]
    stored_keys = await pair_with_stored_events(connection, candidates) if candidates else {}
    for entry in entries:
        entry.key = stored_keys.get(entry.id, entry.key)
    cursor = await connection.execute(INSERT_EVENTS_SQL, build_event_insert_params(entries))
    return {entry_id for (entry_id,) in await cursor.fetchall()}


async def _apply_legacy_keys(db: Database, entries: Sequence[IntakeEntry]) -> None:
    """Give each entry its `legacy_key`, if an event is stored under that key.

    Migration 004 derived the new key of each Typeform event from its body. An erased event has no body, and must
    still make a retry a repeat.
    """
    if keys := {entry: hash_event_key(key) for entry in entries if (key := entry.incoming_event.legacy_key)}:
        stored_keys = await db.fetch_rows(
            t"""SELECT source, key FROM events WHERE source = ANY({list({entry.source for entry in keys}):b}::text[])
                    AND key = ANY({list(keys.values()):b}::bytea[])"""
        )
        for entry, key_hash in keys.items():
            if entry.original_receipt is None and (entry.source, key_hash) in stored_keys:
                entry.key = key_hash


async def _free_keys(db: Database, entries_by_event: Mapping[UUID, IntakeEntry]) -> None:
    """Take from each stored or purged event the key that its entry needs."""
    await db.without_seqscan.execute(
        """WITH deleted AS (
               DELETE FROM purged_event_digests AS existing
               USING unnest(%(event_id)b::uuid[], %(source)b::text[], %(key)b::bytea[], %(fingerprint)b::bytea[])
                   AS incoming (event_id, source, key, fingerprint)
               WHERE (existing.source, digest, existing.event_id)
                   = (incoming.source, sha256(key || fingerprint), incoming.event_id))
           UPDATE events SET key = uuid_send(id) WHERE id = ANY(ARRAY(
               SELECT id FROM events WHERE id = ANY(%(event_id)b::uuid[]) ORDER BY id FOR UPDATE))""",
        _build_key_params(list(entries_by_event.values())) | {"event_id": list(entries_by_event)},
    )


def _resolve_duplicate_key(entry: IntakeEntry, existing: _ExistingEventRow) -> None:
    is_duplicate = not existing.is_own_insert
    receipt = EventReceipt(
        existing.id, existing.status, is_duplicate, existing.attempts, existing.last_error, existing.is_conflict
    )
    if existing.is_conflict and entry.should_store_conflict:
        # Insert it again under a derived key, so that its own retries are repeats.
        entry.original_receipt = receipt
        entry.key = sha256(entry.key + entry.incoming_event.fingerprint).digest()
    else:
        entry.receipt = entry.original_receipt or receipt


def _build_key_params(entries: Sequence[IntakeEntry]) -> dict[str, object]:
    events = [entry.incoming_event for entry in entries]
    return {
        "id": [entry.id for entry in entries],
        "source": [entry.source for entry in entries],
        "key": [entry.key for entry in entries],
        "fingerprint": [event.fingerprint for event in events],
        "window": [event.dedup_window.total_seconds() if event.dedup_window else 0.0 for event in events],
        "email": [event.email or "" for event in events],
        "phone": [event.phone or "" for event in events],
    }


def build_event_insert_params(entries: Sequence[IntakeEntry]) -> dict[str, object]:
    events = [entry.incoming_event for entry in entries]
    return _build_key_params(entries) | {
        "key_text": [sanitize_text(event.key[:255]) for event in events],
        "opaque": [event.key_is_opaque for event in events],
        "origin": [entry.origin for entry in entries],
        "dry_run": [entry.is_dry_run for entry in entries],
        "match_hash": [event.match_hash or b"" for event in events],
        "original": [entry.original_receipt.id.bytes if entry.original_receipt else b"" for entry in entries],
        "body": [event.body for event in events],
        "content_type": [event.content_type for event in events],
        "submitted": [event.submitted_at.timestamp() if event.submitted_at else 0.0 for event in events],
        "cause": CONFLICT_CAUSE,
        "reason": _CONFLICT_REASON,
    }


async def fetch_event_receipts(db: Database, ids: Sequence[UUID]) -> dict[UUID, EventReceipt]:
    rows = await db.fetch_as(
        EventReceipt,
        """SELECT id, status, attempts, last_error, ARRAY(
               SELECT json_strip_nulls(json_build_object(
                   'destination', destination, 'status', status, 'attempts', attempts,
                   'unfinished', (SELECT json_object_agg(part, status) FROM deliveries
                                  WHERE event_id = lead.event_id AND destination = lead.destination
                                      AND part <> '' AND status NOT IN ('delivered', 'ignored'))))
               FROM deliveries AS lead WHERE event_id = events.id AND part = '' ORDER BY destination) AS deliveries
           FROM events WHERE id = ANY(%(ids)s)""",
        {"ids": list(ids)},
    )
    return {receipt.id: receipt for receipt in rows}


async def increment_refusal_counts(db: Database, counts: Mapping[tuple[str, str], int]) -> None:
    """Add `counts`, keyed by (source, reason), to the totals of refused requests."""
    rows = to_json([{"source": source, "reason": reason, "count": count} for (source, reason), count in counts.items()])
    await db.execute(
        t"""INSERT INTO refusals AS existing (source, reason, count, recent)
            SELECT source, reason, count, count FROM json_populate_recordset(NULL::refusals, {rows.decode()}::json)
            ORDER BY source, reason
            ON CONFLICT (source, reason) DO UPDATE SET count = existing.count + excluded.count, last_at = now(),
                recent = excluded.count + existing.recent * (existing.last_at > now() - interval '1 hour')::int"""
    )
