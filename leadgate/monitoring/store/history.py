"""Queries for one event's payloads, repeats, deliveries and attempts."""

from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from leadgate.database.connection import Database
from leadgate.queue.outages import build_awaits_recovery_condition
from leadgate.queue.replays import AWAITS_RELEASE_CONDITION
from leadgate.queue.tables import DELIVERIES, EVENTS
from leadgate.search.filters import Status

# Repeats and attempts are unbounded: a sender may loop, and a paused destination is probed for days.
MAX_HISTORY_ROWS = 100


class EventHistoryRow(NamedTuple):
    read_status: str
    # When the extraction or its redrive is due.
    due_at: datetime | None
    awaits_recovery: bool
    awaits_release: bool
    batch_run_id: UUID | None
    body: bytes | None
    fetched: bytes | None
    repeat_count: int
    # At most MAX_HISTORY_ROWS, newest first.
    repeated_at: list[datetime]
    conflicting_event_ids: list[UUID]
    # The body of the event that this one conflicts with.
    original_body: bytes | None
    # The names of the matched rules, each step's result, and the CAPTCHA verdict.
    rules: list[str] | None
    steps: list[dict[str, Any]] | None
    captcha: str | None
    # What a dry run would have sent to each destination.
    previews: list[dict[str, Any]] | None


class DeliveryRow(NamedTuple):
    destination: str
    part: str
    status: Status
    attempts: int
    cause: str | None
    last_error: str | None
    record_id: str | None
    record_url: str | None
    owner: str | None
    due_at: datetime | None
    awaits_recovery: bool
    is_in_call: bool
    # The destination's pause state.
    paused_by: str | None
    pause_cause: str | None
    pause_actor: str | None


class AttemptRow(NamedTuple):
    number: int | None
    finished_at: datetime
    destination: str | None
    part: str
    outcome: str
    cause: str | None
    reason: str | None
    summary: str | None
    run_id: UUID | None
    # Set for a user's action.
    actor: str | None
    interface: str | None


async def fetch_event_history(db: Database, event_id: UUID) -> EventHistoryRow | None:
    rows = await db.fetch_as(
        EventHistoryRow,
        t"""SELECT read_status, due_at, {AWAITS_RELEASE_CONDITION:q} AS awaits_release, batch_run_id,
                body, fetched, rules, steps, captcha, previews,
                {build_awaits_recovery_condition(EVENTS):q} AS awaits_recovery,
                (SELECT count(*) FROM repeats WHERE event_id = events.id) AS repeat_count,
                ARRAY(SELECT received_at FROM repeats WHERE event_id = events.id
                      ORDER BY received_at DESC LIMIT {MAX_HISTORY_ROWS}) AS repeated_at,
                ARRAY(SELECT copy.id FROM events AS copy WHERE copy.conflicts_with = events.id
                      ORDER BY copy.received_at LIMIT {MAX_HISTORY_ROWS}) AS conflicting_event_ids,
                (SELECT original.body FROM payloads AS original
                 WHERE original.event_id = events.conflicts_with) AS original_body
            FROM events LEFT JOIN payloads ON event_id = id WHERE id = {event_id}""",
    )
    return next(iter(rows), None)


async def fetch_event_deliveries(db: Database, event_id: UUID) -> list[DeliveryRow]:
    return await db.fetch_as(
        DeliveryRow,
        t"""SELECT destination, part, status, attempts, deliveries.cause, last_error, record_id,
                record_url, owner, due_at, paused_by, destinations.cause AS pause_cause, pause_actor,
                {build_awaits_recovery_condition(DELIVERIES):q} AS awaits_recovery,
                status = 'processing' AND is_in_call AS is_in_call
            FROM deliveries LEFT JOIN destinations ON name = destination
            WHERE event_id = {event_id} ORDER BY destination, part""",
    )


async def fetch_event_attempts(db: Database, event_id: UUID) -> list[AttemptRow]:
    """Return the last MAX_HISTORY_ROWS attempts and repairs, oldest first."""
    rows = await db.fetch_as(
        AttemptRow,
        t"""SELECT number, finished_at, destination, part, outcome, cause, reason, summary, run_id, actor, interface
            FROM attempts WHERE event_id = {event_id}
            ORDER BY finished_at DESC, number DESC LIMIT {MAX_HISTORY_ROWS}""",
    )
    return rows[::-1]
