"""The two queue tables as SQL fragments, from which each queue operation is composed once for both.

A row of `events` queues an extraction, and a row of `deliveries` queues a delivery. Both have the columns `source`,
`lane`, `due_at`, `claim`, `failures`, `redrives`, `recovery_redrives`, `redrive_until`, `lost_workers`, `cause` and
`last_error`. `QueueTable` holds the differences.

Statements on the hot path are rendered at import with `as_string`, and take their values as `%(name)s` parameters.
Statuses are literals, so that the partial indexes apply.
"""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Template

from psycopg.sql import SQL

# Each source has one queue in each lane, so that replays never delay new leads.
FRESH_LANE, REPLAY_LANE, ISOLATED_LANE = 0, 1, 2


@dataclass(frozen=True)
class QueueTable:
    name: Template
    primary_key: Template
    # The columns that identify one queue, in the order of the table's index of pending rows.
    queue_columns: tuple[str, ...]

    # Each is a column, or an equivalent expression where the table has no such column.
    event_id: Template
    status: Template
    attempts: Template
    destination: Template
    part: Template
    config_digest: Template
    queued_at: Template
    # The column by which, with `part`, rows share an outage.
    outage_name: Template
    # Whether work on a claimed row has begun. A claimed delivery may still wait for its turn or its rate limit.
    is_started: Template

    # The assignments of each status transition.
    set_claimed: Template
    set_released: Template
    set_requeued: Template
    set_exhausted: Template

    # How much is added to `attempts` before the work starts. A delivery is counted before its request, so that a crash
    # consumes the attempt. An extraction is counted only after it has failed.
    precounted_attempts: int

    def build_queue_key(self, alias: Template | None = None) -> Template:
        """Return the list of `queue_columns`, qualified by `alias` or else by the table's name."""
        return SQL(", ").join(t"{alias or self.name:q}.{column:i}" for column in self.queue_columns)

    def build_queue_condition(self) -> Template:
        """Return a condition that selects one queue, given a parameter named after each of `queue_columns`."""
        return SQL(" AND ").join(t"{column:i} = %({Template(column):q})s" for column in self.queue_columns)


EVENTS = QueueTable(
    name=t"events",
    primary_key=t"id",
    queue_columns=("source", "lane"),
    event_id=t"id",
    status=t"read_status",
    attempts=t"read_attempts",
    destination=t"NULL::text",
    part=t"''",
    config_digest=t"NULL::text",
    queued_at=t"CASE lane WHEN {FRESH_LANE:l} THEN received_at ELSE least(due_at, now()) END",
    outage_name=t"source",
    is_started=t"true",
    set_claimed=t"read_status = 'processing', status = 'processing'",
    set_released=t"read_status = 'pending'",
    set_requeued=t"read_status = 'pending'",
    set_exhausted=t"read_status = 'exhausted'",
    precounted_attempts=0,
)
DELIVERIES = QueueTable(
    name=t"deliveries",
    primary_key=t"event_id, destination, part",
    queue_columns=("destination", "source", "lane", "config_digest"),
    event_id=t"event_id",
    status=t"status",
    attempts=t"attempts",
    destination=t"destination",
    part=t"part",
    config_digest=t"config_digest",
    queued_at=t"queued_at",
    outage_name=t"destination",
    is_started=t"is_in_call",
    set_claimed=t"status = 'processing'",
    set_released=t"status = 'pending', is_in_call = false",
    set_requeued=t"status = 'pending', queued_at = now(), finished_at = NULL",
    set_exhausted=t"status = 'exhausted', finished_at = now()",
    precounted_attempts=1,
)


def build_union(build_select: Callable[[QueueTable], Template]) -> Template:
    """Return the UNION ALL of `build_select` for both tables."""
    return t"({build_select(EVENTS):q}) UNION ALL ({build_select(DELIVERIES):q})"


def build_logged_update(
    build_update: Callable[[QueueTable], Template], action: str, cause: str | None = None, reason: str | None = None
) -> Template:
    """Return a statement that runs `build_update` on both tables and logs `action` in `attempts` for each row."""
    extraction, delivery = (
        t"{build_update(table):q} RETURNING {table.event_id:q}, {table.destination:q}, {table.part:q}"
        for table in (EVENTS, DELIVERIES)
    )
    return t"""WITH extraction AS ({extraction:q}), delivery AS ({delivery:q})
        INSERT INTO attempts (event_id, destination, part, outcome, cause, reason)
        SELECT *, {action}, {cause}, {reason} FROM (TABLE extraction UNION ALL TABLE delivery) AS updated"""
