"""Outbound rate limits that all workers share."""

import math
from datetime import timedelta

from leadgate.database.connection import Database
from leadgate.domain.rate import Rate


async def reserve_rate_limit_slot(db: Database, name: str, rate: Rate) -> float:
    """Reserve one request under the limit `name`, and return the seconds to wait before sending it."""
    delay_seconds = await try_reserve_rate_limit_slot(db, name, rate, math.inf)
    assert delay_seconds is not None
    return max(0.0, delay_seconds)


async def try_reserve_rate_limit_slot(db: Database, name: str, rate: Rate, max_delay_seconds: float) -> float | None:
    """Reserve one request and return its delay, or return None if that would exceed `max_delay_seconds`.

    The delay is negative by as much as is left of the burst allowance.
    """
    interval = timedelta(seconds=rate.interval_seconds)
    delay = t"date_part('epoch', existing.next_call_at - now() - {interval * rate.burst_count})"
    delays = await db.fetch_column(
        t"""INSERT INTO rate_caps AS existing VALUES ({name}, now() + {interval})
            ON CONFLICT (name) DO UPDATE SET next_call_at = greatest(existing.next_call_at, now()) + {interval}
            WHERE {delay:q} + {rate.interval_seconds} <= {max_delay_seconds}
            RETURNING {delay:q}"""
    )
    return next(iter(delays), None)


async def release_rate_limit_slot(db: Database, name: str, rate: Rate) -> None:
    """Undo the reservation of a request that was not sent."""
    interval = timedelta(seconds=rate.interval_seconds)
    await db.execute(t"UPDATE rate_caps SET next_call_at = next_call_at - {interval} WHERE name = {name}")
