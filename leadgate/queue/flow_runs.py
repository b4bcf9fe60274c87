"""The link between events and Prefect flow runs, and which runs do not yet show their event's state."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict
from uuid import UUID

from leadgate.database.connection import Database
from leadgate.queue.claims import Claim
from leadgate.queue.outages import build_awaits_recovery_condition
from leadgate.queue.tables import DELIVERIES, EVENTS

# The event's own run, a batch run, or an additional run that a user started for the event.
FlowRunRole = Literal["own", "batch", "extra"]

_SELECT_EVENT_STATES_SQL = t"""
SELECT id, source, key_text, key_is_opaque, status, read_status, cause, finished_at,
    due_at IS NOT NULL OR {build_awaits_recovery_condition(EVENTS):q} AS will_be_redriven,
    revision, flow_run_id, batch_run_id,
    ARRAY(SELECT json_build_object(
              'destination', destination, 'part', part, 'status', status,
              'record_id', record_id,
              'will_be_redriven', due_at IS NOT NULL OR {build_awaits_recovery_condition(DELIVERIES):q},
              'cause', coalesce(cause, CASE WHEN status = 'pending' THEN (
                  SELECT CASE paused_by WHEN 'operator' THEN cause ELSE 'paused after ' || cause END
                  FROM destinations WHERE name = destination) END))
          FROM deliveries WHERE event_id = events.id ORDER BY destination, part) AS deliveries
FROM events"""


class DeliveryState(TypedDict):
    destination: str
    part: str
    status: str
    cause: str | None
    record_id: str | None
    will_be_redriven: bool


class EventState(NamedTuple):
    id: UUID
    source: str
    key_text: str
    key_is_opaque: bool
    status: str
    read_status: str
    cause: str | None
    # Applies to an exhausted extraction.
    will_be_redriven: bool
    finished_at: datetime | None
    revision: int
    flow_run_id: UUID | None
    batch_run_id: UUID | None
    deliveries: list[DeliveryState]


async def reserve_event_flow_run(db: Database, claim: Claim) -> bool:
    """Reserve the own run of the single event in `claim`. Return False if another claim holds it."""
    query = t"""UPDATE events SET run_claim = {claim.id}, revision = revision + 1
        WHERE id = {claim.events[0].id} AND run_claim IS NULL"""
    return bool(await db.without_seqscan.execute(query))


async def attach_flow_run(db: Database, claim: Claim, run_id: UUID | None, role: FlowRunRole | None) -> None:
    """Store the run that processes `claim`. `run_id` is None while Prefect is unavailable."""
    await db.without_seqscan.execute(
        t"""WITH attached AS (UPDATE claims SET run_id = {run_id} WHERE id = {claim.id} RETURNING id)
            UPDATE events SET status = CASE status WHEN 'pending' THEN 'processing' ELSE status END,
                flow_run_id = CASE WHEN {role == "own"} THEN {run_id} ELSE flow_run_id END,
                batch_run_id = {run_id if role == "batch" else None}
            WHERE EXISTS (TABLE attached) AND id = ANY(ARRAY(
                SELECT id FROM events WHERE id = ANY({claim.event_ids:b}::uuid[]) ORDER BY id FOR NO KEY UPDATE))"""
    )


async def count_claimed_events_by_status(db: Database, claim: Claim) -> list[tuple[str, int]]:
    """Return (status, count) pairs, the most frequent first."""
    return await db.fetch_rows(
        t"""SELECT CASE WHEN finished_at IS NULL THEN 'waiting' ELSE status END, count(*) FROM events
            WHERE id = ANY({claim.event_ids:b}::uuid[]) GROUP BY 1 ORDER BY 2 DESC, 1"""
    )


async def fetch_active_flow_run_ids(db: Database) -> set[UUID]:
    return await db.fetch_set("SELECT run_id FROM claims")


async def fetch_event_states(db: Database, ids: Sequence[UUID]) -> list[EventState]:
    return await db.fetch_as(EventState, t"{_SELECT_EVENT_STATES_SQL:q} WHERE id = ANY({list(ids):b}::uuid[])")


async def fetch_unrecorded_events(db: Database, limit: int) -> list[EventState]:
    """Return finished events whose run is outdated, newest first. An existing run gets 1 s to report its own state."""
    return await db.fetch_as(
        EventState,
        t"""{_SELECT_EVENT_STATES_SQL:q} WHERE recorded <> revision AND run_claim IS NULL
                AND finished_at IS NOT NULL
                AND (flow_run_id IS NULL OR finished_at < now() - interval '1 second')
            ORDER BY finished_at DESC LIMIT {limit}""",
    )


async def mark_events_recorded(db: Database, events: Sequence[EventState], run_ids: Sequence[UUID]) -> None:
    """Store the revision that each run shows. An event with a newer revision remains unrecorded."""
    ids, revisions = [event.id for event in events], [event.revision for event in events]
    await db.execute(
        t"""UPDATE events SET recorded = written.revision, flow_run_id = written.run_id
            FROM unnest({ids:b}::uuid[], {revisions}::int[], {list(run_ids):b}::uuid[])
                AS written (id, revision, run_id)
            WHERE events.id = written.id AND events.id = ANY(ARRAY(
                SELECT id FROM events WHERE id = ANY({ids:b}::uuid[]) FOR NO KEY UPDATE SKIP LOCKED))"""
    )


async def mark_event_unrecorded(db: Database, event_id: UUID) -> None:
    await db.execute(t"UPDATE events SET revision = revision + 1 WHERE id = {event_id}")


async def save_flow_id(db: Database, flow_id: UUID) -> None:
    """Store the id of `process-lead`. A new id means that Prefect has lost its runs, so all are recorded again."""
    await db.execute(
        t"""WITH changed AS (
                INSERT INTO facts AS existing VALUES ('flow_id', {str(flow_id)})
                ON CONFLICT (name) DO UPDATE SET value = excluded.value
                WHERE existing.value <> excluded.value RETURNING name)
            UPDATE events SET flow_run_id = NULL, recorded = 0
            WHERE EXISTS (TABLE changed) AND flow_run_id IS NOT NULL"""
    )
