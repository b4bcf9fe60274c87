"""Queries on the deliveries that one claim holds for one destination."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from string.templatelib import Template
from typing import Any, NamedTuple
from uuid import UUID

from psycopg.sql import as_string
from pydantic_core import to_json

from leadgate.database.connection import Database
from leadgate.domain.consent import ConsentTimes
from leadgate.domain.delivery import DEPENDENCY_WAIT_PREFIX, EventOrigin
from leadgate.domain.lead import EventKind
from leadgate.queue import attempts, replays
from leadgate.queue.outages import build_end_outages_statement
from leadgate.queue.tables import DELIVERIES, FRESH_LANE, REPLAY_LANE

_FINISH_ATTEMPTS_CTE = attempts.build_finish_attempts_cte(
    DELIVERIES,
    t"destination = %(destination)s AND part = %(part)s",
    t"""is_in_call = false, lane = least(lane, {REPLAY_LANE:l}), owner = coalesce(result.owner, old.owner),
        record_id = coalesce(result.record_id, old.record_id), record_url = coalesce(result.record_url, old.record_url),
        details = CASE WHEN result.status <> 'delivered' THEN details END,
        sent_lead = CASE WHEN result.status <> 'delivered' THEN sent_lead END,
        sent_person_id = CASE WHEN result.status <> 'delivered' THEN sent_person_id END,
        first_delivered_at = coalesce(first_delivered_at, CASE result.status WHEN 'delivered' THEN now() END),
        finished_at = CASE WHEN result.status NOT IN ('pending', 'processing') THEN now() END,""",
)
# A batch that also exhausts a row ends no outage: one statement cannot change a row of `outages` twice.
_END_OUTAGE = build_end_outages_statement(
    DELIVERIES,
    t"""SELECT destination, part FROM finished GROUP BY 1, 2
        HAVING bool_or(status = 'delivered') AND NOT bool_or(status = 'exhausted')""",
)
_FINISH_ATTEMPTS_SQL = as_string(
    t"""WITH {_FINISH_ATTEMPTS_CTE:q}, ended_outage AS ({_END_OUTAGE:q}), supplied AS (
        INSERT INTO supplied_values
        SELECT event_id, destination, person_id, entries
        FROM finished JOIN jsonb_to_recordset(%(supplied)s::jsonb) AS supplied (event_id uuid, entries jsonb)
            USING (event_id),
        LATERAL (SELECT person_id FROM events WHERE id = event_id LIMIT 1) AS event
        WHERE person_id IS NOT NULL
        ON CONFLICT (event_id, destination, person_id) DO UPDATE SET entries = excluded.entries
    ), follow_up AS (
        INSERT INTO deliveries AS existing (event_id, destination, part, source, lane, config_digest, queued_at,
            details, record_id, record_url, cause, last_error, status, claim, due_at, finished_at)
        SELECT event_id, destination, next.part, source, lane, config_digest, queued_at,
            details, record_id, record_url, next.cause, next.reason,
            CASE WHEN next.cause IS NULL THEN 'processing' ELSE 'rejected' END,
            CASE WHEN next.cause IS NULL THEN %(claim_id)s END,
            CASE WHEN next.cause IS NULL THEN queued_at END,
            CASE WHEN next.cause IS NOT NULL THEN now() END
        FROM finished JOIN jsonb_to_recordset(%(follow_ups)s::jsonb)
            AS next (event_id uuid, part text, details jsonb, cause text, reason text) USING (event_id)
        ON CONFLICT (event_id, destination, part) DO UPDATE
        SET details = coalesce(existing.details || excluded.details, excluded.details),
            record_id = excluded.record_id, record_url = excluded.record_url, config_digest = excluded.config_digest,
            cause = excluded.cause, last_error = excluded.last_error, failures = 0, status = excluded.status,
            claim = excluded.claim, due_at = excluded.due_at, finished_at = excluded.finished_at
        -- A delivered or discarded follow-up is not sent again.
        WHERE existing.status IN ('pending', 'rejected', 'exhausted') OR existing.claim = %(claim_id)s
            OR (existing.status = 'delivered' AND excluded.status = 'rejected')
        RETURNING event_id, destination, part, cause, last_error
    ), dependent AS (
        -- A delivery that waits for a finished one is due at once. One that is missed here has its own delay.
        UPDATE deliveries SET due_at = now() WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM deliveries
            WHERE event_id = ANY(ARRAY(
                    SELECT event_id FROM finished WHERE part = '' AND status NOT IN ('pending', 'processing')))
                AND cause = {DEPENDENCY_WAIT_PREFIX:l} || %(destination)s
                -- `IS TRUE` keeps the planner from scanning the index of all pending rows.
                AND (status = 'pending' AND due_at > now()) IS TRUE
            FOR NO KEY UPDATE SKIP LOCKED))
    )
    {attempts.INSERT_FINISHED_ATTEMPTS:q}
    UNION ALL
    SELECT event_id, destination, part, NULL, 'terminal', cause, last_error, NULL, %(run_id)s
    FROM follow_up WHERE cause IS NOT NULL"""
)


# The `config_digest` of a claimed delivery that a later extraction has taken off its event's route.
UNROUTED_DIGEST = "unrouted"


class BegunAttempt(NamedTuple):
    is_unrouted: bool
    # The person's current consent.
    consent_times: ConsentTimes


class ClaimedDelivery(NamedTuple):
    event_id: UUID
    part: str
    key_text: str
    received_at: datetime
    origin: EventOrigin
    kind: EventKind
    released: bool
    person_id: UUID | None
    # The lead as JSON. An event that has no person has `body` instead.
    lead: str | None
    body: bytes | None
    content_type: str
    billing_fields: list[str] | None
    answer_aliases: dict[str, str] | None
    owners: list[str] | None
    rules: list[str] | None
    # Whether the lead joined its person, or their record at this destination, through a phone.
    is_phone_match: bool
    details: dict[str, Any] | None
    record_id: str | None
    last_attempt_at: datetime | None
    correction_count: int
    cause: str | None
    failures: int
    redrives: int
    redrive_is_over: bool
    # The causes of its failures that were attributed to the destination, which has accepted other leads since.
    causes_before_last_success: list[str] | None


@dataclass(frozen=True)
class ClaimedDeliveries:
    db: Database
    claim_id: UUID
    destination: str

    async def fetch_all(self) -> list[ClaimedDelivery]:
        """Return leads before their follow-ups, and the oldest first within each `part`."""
        return await self.db.without_seqscan.fetch_as(
            ClaimedDelivery,
            t"""SELECT event_id, part, event.*, payload.*, details, record_id, last_attempt_at, correction_count,
                    {attempts.RETRY_STATE_COLUMNS:q},
                    CASE WHEN cause IS NOT NULL THEN ARRAY(
                        SELECT DISTINCT past.cause FROM attempts AS past JOIN destinations ON name = past.destination
                        WHERE past.event_id = deliveries.event_id AND name = {self.destination} AND number IS NULL
                            AND outcome IN ('retryable', 'credentials') AND past.finished_at < last_success_at)
                    END AS causes_before_last_success
                FROM deliveries,
                LATERAL (SELECT key_text, received_at, origin, kind, released, person_id FROM events
                         WHERE id = event_id LIMIT 1) AS event,
                LATERAL (SELECT lead::text, CASE WHEN lead IS NULL THEN body END AS body, content_type, billing_fields,
                             answer_aliases, owners, rules,
                             is_phone_match OR (destination = ANY(phone_match_destinations)) IS TRUE AS is_phone_match
                         FROM payloads WHERE event_id = deliveries.event_id LIMIT 1) AS payload
                WHERE claim = {self.claim_id} AND destination = {self.destination}
                ORDER BY part, received_at, event_id""",
        )

    async def begin_attempts(self, part: str, event_ids: Sequence[UUID]) -> dict[UUID, BegunAttempt]:
        """Count an attempt before its request is sent. Return those of `event_ids` that the claim still holds."""
        rows = await self.db.without_seqscan.fetch_rows(
            t"""WITH begun AS (
                    UPDATE deliveries SET attempts = attempts + 1, last_attempt_at = now(), is_in_call = true
                    WHERE {self._build_condition(part, event_ids):q} RETURNING event_id, config_digest)
                SELECT event_id, config_digest = {UNROUTED_DIGEST} AS is_unrouted, consent.* FROM begun,
                    LATERAL (SELECT person_id, email FROM events WHERE id = event_id LIMIT 1) AS event,
                    find_consent_times(event.person_id, event.email) AS consent"""
        )
        return {event_id: BegunAttempt(is_unrouted, ConsentTimes(*times)) for event_id, is_unrouted, *times in rows}

    async def suspend_for_extraction(self, part: str, event_ids: Sequence[UUID]) -> None:
        """Undo `begin_attempts`, and suspend the deliveries until their events are extracted again."""
        async with replays.open_locked_transaction(self.db, event_ids) as connection:
            await connection.execute(
                t"""WITH suspended AS (
                        UPDATE deliveries SET {DELIVERIES.set_released:q}, claim = NULL, due_at = NULL,
                            attempts = attempts - 1, last_attempt_at = CASE WHEN attempts > 1 THEN last_attempt_at END
                        WHERE {self._build_condition(part, event_ids):q} RETURNING event_id, lane, queued_at)
                    UPDATE events SET read_status = 'pending', lane = suspended.lane, due_at = queued_at, failures = 0,
                        -- Once it has been delivered, an event gets new destinations only if it loses one.
                        replay_destinations = (SELECT ARRAY[]::text[] FROM deliveries
                                               WHERE event_id = id AND first_delivered_at IS NOT NULL LIMIT 1)
                    FROM suspended WHERE id = event_id AND id = ANY({list(event_ids):b}::uuid[])
                        AND read_status IN ('read', 'ignored')"""
            )
            await replays.recompute_statuses_and_notify(connection, event_ids)

    async def find_events_behind_leads(self, event_ids: Sequence[UUID]) -> set[UUID]:
        """Return those of `event_ids` whose person has a lead that is about to be sent to this destination."""
        return await self.db.without_seqscan.fetch_set(
            t"""SELECT id FROM events AS event WHERE id = ANY({list(event_ids):b}::uuid[]) AND (
                    EXISTS (
                        SELECT FROM list_linked_people(event.person_id, event.email) AS linked
                        JOIN events AS lead ON lead.person_id = linked.id AND lead.kind = 'lead'
                        JOIN deliveries ON event_id = lead.id AND destination = {self.destination} AND part = ''
                        -- A delivery stays suspended if its event's extraction has failed.
                        WHERE deliveries.status = 'processing' OR deliveries.status = 'pending'
                            AND (deliveries.due_at IS NOT NULL OR lead.read_status IN ('pending', 'processing')))
                    OR EXISTS (
                        SELECT FROM events AS lead WHERE email = event.email AND source = event.source
                            AND kind = 'lead' AND person_id IS NULL AND received_at < event.received_at
                            AND lane = {FRESH_LANE} AND read_status IN ('pending', 'processing')))"""
        )

    async def revert_attempts(self, part: str, event_ids: Sequence[UUID]) -> None:
        """Undo `begin_attempts` for deliveries whose request was never sent."""
        await self.db.execute(
            t"""UPDATE deliveries SET attempts = attempts - 1, is_in_call = false
                WHERE {self._build_condition(part, event_ids):q} AND attempts > 0"""
        )

    async def is_claim_held(self, part: str, event_ids: Sequence[UUID]) -> bool:
        """Return False if any of `event_ids` has been erased or claimed by another worker."""
        held_count = await self.db.execute(t"SELECT FROM deliveries WHERE {self._build_condition(part, event_ids):q}")
        return held_count == len(event_ids)

    async def requeue_remaining(self, cause: str | None = None) -> None:
        """Requeue the unfinished deliveries. With `cause`, store it and delay them by 5 seconds."""
        await self.db.execute(
            t"""UPDATE deliveries SET {DELIVERIES.set_released:q}, claim = NULL,
                    due_at = CASE WHEN {cause is None} THEN due_at ELSE now() + interval '5 seconds' END,
                    cause = coalesce({cause}, cause), last_error = coalesce({cause}, last_error)
                WHERE claim = {self.claim_id} AND destination = {self.destination}"""
        )

    async def cancel_redrives(self) -> None:
        """Return the redriven deliveries to `exhausted`, with no further redrive."""
        await self.db.execute(
            t"""UPDATE deliveries SET {DELIVERIES.set_exhausted:q}, claim = NULL, due_at = NULL, redrive_until = NULL
                WHERE claim = {self.claim_id} AND destination = {self.destination} AND redrives > 0"""
        )

    async def finish_attempts(self, part: str, run_id: UUID | None, results: Sequence[attempts.AttemptResult]) -> None:
        """Store `results`, and add the follow-ups of each success to the claim."""
        follow_ups = [
            {"event_id": result.event_id, "part": follow_up.part, "details": follow_up.details}
            | (attempts.build_failure_columns(follow_up.rejection) if follow_up.rejection else {})
            for result in results
            for follow_up in result.outcome.follow_ups
        ]
        params = attempts.build_finish_attempts_params(self.claim_id, run_id, results)
        params |= {"destination": self.destination, "part": part, "follow_ups": to_json(follow_ups).decode()}
        supplied = [
            {"event_id": result.event_id, "entries": result.outcome.supplied_values}
            for result in results
            if result.outcome.supplied_values is not None
        ]
        params["supplied"] = to_json(supplied, inf_nan_mode="null").decode()
        await self.db.without_seqscan.execute(_FINISH_ATTEMPTS_SQL, params)

    def _build_condition(self, part: str, event_ids: Sequence[UUID]) -> Template:
        return t"""event_id = ANY({list(event_ids):b}::uuid[]) AND destination = {self.destination}
            AND part = {part} AND claim = {self.claim_id}"""
