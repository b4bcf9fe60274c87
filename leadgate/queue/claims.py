"""Claims: a worker's lease on events or deliveries, which expires unless it is renewed.

Every write of a run is conditional on its claim id, so a worker whose claim has expired changes nothing.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any, Literal, NamedTuple
from uuid import UUID, uuid4

from psycopg.sql import as_string

from leadgate.database import leases
from leadgate.database.connection import Connection, Database, fetch_as
from leadgate.domain.errors import LedgerUnavailableError
from leadgate.queue.attempts import ACTION_DEAD_LETTERED
from leadgate.queue.backlogs import QueueBacklog, QueueKey
from leadgate.queue.tables import DELIVERIES, EVENTS, ISOLATED_LANE, REPLAY_LANE, QueueTable, build_logged_update

# Limits the total size of the bodies that one claim loads into memory.
_MAX_CLAIM_BYTES = 8 * 2**20
# A row that loses this many consecutive workers may be what crashes them.
LOST_WORKER_ISOLATION_THRESHOLD, LOST_WORKER_DEAD_LETTER_THRESHOLD = 3, 5
LOST_WORKERS_CAUSE = "its worker keeps stopping"
_LOST_WORKERS_REASON = (
    f"{LOST_WORKER_DEAD_LETTER_THRESHOLD} workers in a row crashed, hung or failed while processing it, the "
    "last ones with no other lead in the run. Look for the cause in the worker's log, then replay."
)
_LEASE_EXPIRY = t"now() + make_interval(secs => %(seconds)s)"
_CLAIMED_EVENT_IDS = t"(SELECT event_ids FROM claims WHERE id = %(claim_id)s)::uuid[]"

# Which of an ended claim's unfinished rows count a lost worker.
type BlamedRows = Literal["none", "started", "all"]


class ClaimedEvent(NamedTuple):
    id: UUID
    source: str
    key_text: str
    key_is_opaque: bool


@dataclass
class Claim:
    id: UUID
    queue: QueueKey
    events: Sequence[ClaimedEvent]
    # Its deliveries test whether a paused destination has recovered.
    is_probe: bool = False
    # Its run raised an unexpected error, which counts as a lost worker for the unfinished rows.
    has_crashed: bool = False

    @property
    def event_ids(self) -> list[UUID]:
        return [event.id for event in self.events]


def _render_claim_sql(table: QueueTable, condition: Template) -> str:
    """Return a statement that claims the first `limit` pending rows that match `condition`."""
    return as_string(
        t"""WITH locked AS (
            SELECT {table.primary_key:q} FROM {table.name:q} WHERE {table.status:q} = 'pending' AND {condition:q}
            ORDER BY due_at LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
        ), selected AS (
            SELECT {table.primary_key:q} FROM (
                SELECT locked.*, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS preceding_bytes
                FROM locked, LATERAL (SELECT coalesce(max(octet_length(body)), 0) AS size FROM payloads
                                      WHERE event_id = locked.{table.event_id:q}) AS payload
            ) AS sized WHERE preceding_bytes < {_MAX_CLAIM_BYTES:l}
        ), claimed AS (
            UPDATE {table.name:q} SET {table.set_claimed:q}, claim = %(claim_id)s
            WHERE {table.event_id:q} = ANY(ARRAY(SELECT {table.event_id:q} FROM selected))
                -- IS TRUE makes this a hashed subplan. A join could be planned as a quadratic nested loop.
                AND (({table.primary_key:q}) IN (TABLE selected)) IS TRUE
            RETURNING {table.event_id:q} AS event_id
        ), lease AS (
            INSERT INTO claims (id, lease_until, event_ids)
            SELECT %(claim_id)s, {_LEASE_EXPIRY:q}, array_agg(event_id) FROM claimed HAVING count(*) > 0
        )
        SELECT id, source, key_text, key_is_opaque FROM events WHERE id = ANY(ARRAY(TABLE claimed))"""
    )


def _build_release_update(table: QueueTable) -> Template:
    is_blamed = t"(%(blamed_rows)s = 'all' OR %(blamed_rows)s = 'started' AND {table.is_started:q})"
    lost_workers = t"lost_workers + {is_blamed:q}::int"
    return t"""UPDATE {table.name:q} SET {table.set_released:q}, claim = NULL, lost_workers = {lost_workers:q},
            lane = CASE WHEN {lost_workers:q} >= {LOST_WORKER_ISOLATION_THRESHOLD:l}
                        THEN {ISOLATED_LANE:l} ELSE lane END,
            -- At the head of its queue, an isolated row would also be blamed for the next unrelated crash.
            due_at = CASE WHEN {is_blamed:q} AND lane = {ISOLATED_LANE:l} THEN greatest(due_at, now()) ELSE due_at END
        WHERE claim = %(claim_id)s"""


def _build_dead_letter_update(table: QueueTable) -> Template:
    # Clearing `due_at` and `redrive_until` prevents redrives, which would crash more workers.
    return t"""UPDATE {table.name:q} SET {table.set_exhausted:q}, due_at = NULL, redrive_until = NULL,
            cause = {LOST_WORKERS_CAUSE:l}, last_error = {_LOST_WORKERS_REASON:l}
        WHERE {table.event_id:q} = ANY({_CLAIMED_EVENT_IDS:q})
            AND {table.status:q} = 'pending' AND lost_workers >= {LOST_WORKER_DEAD_LETTER_THRESHOLD:l}"""


_CLAIM_EVENT_BY_ID_SQL = _render_claim_sql(EVENTS, t"id = %(event_id)s")
_CLAIM_EVENTS_SQL = _render_claim_sql(EVENTS, t"{EVENTS.build_queue_condition():q} AND due_at <= now()")
_CLAIM_DELIVERIES_SQL = _render_claim_sql(
    DELIVERIES,
    t"""{DELIVERIES.build_queue_condition():q} AND due_at <= now()
        AND (cardinality(%(probe_event_ids)s::uuid[]) = 0 OR event_id = ANY(%(probe_event_ids)s::uuid[]))""",
)
_RENEW_CLAIM_SQL = as_string(t"UPDATE claims SET lease_until = {_LEASE_EXPIRY:q} WHERE id = %(claim_id)s")
_INSERT_LIVENESS_CLAIM_SQL = as_string(
    t"INSERT INTO claims (id, lease_until, run_id) VALUES (%(claim_id)s, {_LEASE_EXPIRY:q}, %(run_id)s)"
)
_RELEASE_FLOW_RUNS_SQL = as_string(
    t"""WITH locked AS (
            SELECT id, run_claim FROM events WHERE id = ANY({_CLAIMED_EVENT_IDS:q}) ORDER BY id FOR NO KEY UPDATE)
        UPDATE events SET run_claim = NULL
        WHERE id = ANY(ARRAY(SELECT id FROM locked WHERE run_claim = %(claim_id)s))"""
)
_RELEASE_ROWS_SQL = as_string(
    t"WITH extraction AS ({_build_release_update(EVENTS):q}) {_build_release_update(DELIVERIES):q}"
)
_DEAD_LETTER_SQL = as_string(
    build_logged_update(_build_dead_letter_update, ACTION_DEAD_LETTERED, LOST_WORKERS_CAUSE, _LOST_WORKERS_REASON)
)
# If its worker has concurrently added a follow-up, the claim remains and is ended again later.
_DELETE_CLAIM_SQL = """WITH deleted AS (
        DELETE FROM claims WHERE id = %(claim_id)s AND NOT EXISTS (SELECT FROM deliveries WHERE claim = %(claim_id)s)
        RETURNING event_ids)
    SELECT sum_up_events(event_ids) FROM deleted"""


async def claim_events(db: Database, queue: QueueKey, limit: int) -> Claim | None:
    """Claim the first due events of `queue` for extraction."""
    params = _build_claim_params(limit=limit, **queue._asdict())
    events = await db.without_seqscan.fetch_as(ClaimedEvent, _CLAIM_EVENTS_SQL, params)
    return Claim(params["claim_id"], queue, events) if events else None


async def claim_deliveries(
    db: Database, backlog: QueueBacklog, limit: int, probe_event_ids: Sequence[UUID] = ()
) -> Claim | None:
    """Claim the first due deliveries of `backlog`, or only those of `probe_event_ids`."""
    params = _build_claim_params(limit=limit, probe_event_ids=list(probe_event_ids), **backlog._asdict())
    events = await db.without_seqscan.fetch_as(ClaimedEvent, _CLAIM_DELIVERIES_SQL, params)
    return Claim(params["claim_id"], backlog.queue, events, bool(probe_event_ids)) if events else None


async def claim_event_by_id(connection: Connection, event_id: UUID) -> Claim | None:
    """Claim one pending event for extraction, regardless of its position in the queue."""
    params = _build_claim_params(limit=1, event_id=event_id)
    events = await fetch_as(connection, ClaimedEvent, _CLAIM_EVENT_BY_ID_SQL, params)
    return Claim(params["claim_id"], QueueKey(events[0].source, REPLAY_LANE), events) if events else None


def _build_claim_params(**extra_params: object) -> dict[str, Any]:
    return {"claim_id": uuid4(), "seconds": leases.LEASE_TTL_SECONDS, **extra_params}


@asynccontextmanager
async def hold_claim(db: Database, claim: Claim) -> AsyncIterator[None]:
    """Renew `claim` during the block, then requeue its unfinished rows."""
    try:
        async with leases.renew_lease_in_background(db, _RENEW_CLAIM_SQL, {"claim_id": claim.id}):
            yield
    finally:
        # If PostgreSQL is unavailable, the claim expires, which also requeues them.
        with suppress(LedgerUnavailableError):
            await end_claim(db, claim.id, "all" if claim.has_crashed else "none")


@asynccontextmanager
async def hold_liveness_claim(db: Database, run_id: UUID) -> AsyncIterator[None]:
    """Hold an empty claim, so that the flow run `run_id` is not treated as orphaned."""
    params = _build_claim_params(run_id=run_id)
    await db.execute(_INSERT_LIVENESS_CLAIM_SQL, params)
    async with leases.renew_lease_in_background(db, _RENEW_CLAIM_SQL, params):
        yield


async def end_claim(db: Database, claim_id: UUID, blamed_rows: BlamedRows) -> None:
    """Requeue the claim's unfinished rows, and dead-letter those that have lost too many workers."""
    params = {"claim_id": claim_id, "blamed_rows": blamed_rows}
    async with db.transaction() as connection:
        # This also locks the events, which must precede locking their deliveries to prevent deadlocks.
        await connection.execute(_RELEASE_FLOW_RUNS_SQL, params)
        await connection.execute(_RELEASE_ROWS_SQL, params)
        if blamed_rows != "none":
            await connection.execute(_DEAD_LETTER_SQL, params)
        await connection.execute(_DELETE_CLAIM_SQL, params)


async def recompute_event_statuses(db: Database, event_ids: Sequence[UUID]) -> None:
    """Derive each event's `status` from its extraction and its deliveries."""
    await db.execute(t"SELECT sum_up_events({list(event_ids):b}::uuid[])")
