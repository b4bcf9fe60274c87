"""The age and size of each queue of pending extractions or deliveries."""

from collections.abc import Callable
from datetime import timedelta
from string.templatelib import Template
from typing import NamedTuple

from psycopg.sql import as_string

from leadgate.database.connection import Database
from leadgate.queue.tables import QueueTable, build_union


class QueueKey(NamedTuple):
    source: str
    lane: int
    # None for an extraction queue.
    destination: str | None = None


class QueueBacklog(NamedTuple):
    source: str
    lane: int
    destination: str | None
    # Identifies the config that routed these deliveries.
    config_digest: str | None
    # How long the head of the queue has been queued.
    oldest_age: timedelta
    # The number of rows whose `due_at` has passed, capped at `max_due_count`.
    due_count: int

    @property
    def queue(self) -> QueueKey:
        return QueueKey(self.source, self.lane, self.destination)


def build_backlog_select(table: QueueTable) -> Template:
    """Return a loose index scan, which reads the head of each queue and skips the other rows."""
    key, head_key = table.build_queue_key(), table.build_queue_key(t"head")
    pending_rows = t"{table.name:q} WHERE {table.status:q} = 'pending' AND due_at IS NOT NULL"
    select_pending = t"SELECT {key:q}, {table.queued_at:q} AS queued_at FROM {pending_rows:q}"
    return t"""WITH RECURSIVE head AS (
            ({select_pending:q} ORDER BY {key:q}, due_at LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                {select_pending:q} AND ({key:q}) > ({head_key:q}) ORDER BY {key:q}, due_at LIMIT 1) AS next)
        SELECT source, lane, {table.destination:q} AS destination, {table.config_digest:q} AS config_digest,
            now() - queued_at AS oldest_age,
            (SELECT count(*) FROM (SELECT FROM {pending_rows:q} AND due_at <= now() AND ({key:q}) = ({head_key:q})
                                   ORDER BY due_at LIMIT %(max_due_count)s) AS due) AS due_count
        FROM head"""


_SELECT_BACKLOGS_SQL = as_string(
    t"{build_union(build_backlog_select):q} ORDER BY destination NULLS LAST, lane, oldest_age DESC"
)


async def fetch_queue_backlogs(db: Database, max_due_count: int = 1) -> list[QueueBacklog]:
    """Return each non-empty queue, delivery queues first."""
    return await db.without_seqscan.fetch_as(QueueBacklog, _SELECT_BACKLOGS_SQL, {"max_due_count": max_due_count})


async def listen_for_pending_work(db: Database, on_notify: Callable[[], None]) -> None:
    """Call `on_notify` whenever a queue may have new rows, until the connection is lost."""
    async with db.open_dedicated_connection() as connection:
        await connection.execute("LISTEN events_waiting")
        on_notify()
        async for _ in connection.notifies():
            on_notify()
