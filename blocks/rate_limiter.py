"""One process's client of a destination's rate limits, which all workers share through the ledger."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from blocks.concurrent_delivery import SEND_WINDOW_SECONDS
from leadgate.database import rate_limits
from leadgate.database.connection import Database
from leadgate.domain.rate import Rate

# The reserved slots that the current batch has not used yet, by limit key. The batch's tasks share the list.
_unused_slots: ContextVar[list[str]] = ContextVar("unused_slots")


class RateLimiter:
    def __init__(self, db: Database, destination_name: str) -> None:
        # Set once the vendor has reported it. Destinations with the same `account_id` share rate limits.
        self.account_id: str | None = None
        self._db = db
        self._destination_name = destination_name
        self._blocked_until = 0.0

    def compute_delay(self) -> float:
        """Return the seconds for which a request of this process still waits for its slot."""
        return max(0, self._blocked_until - time.monotonic())

    async def acquire_slot(self, rate: str, request_kind: str = "") -> None:
        """Reserve one request under `rate`, and sleep until it is due."""
        limit_key = self._build_limit_key(rate, request_kind)
        if limit_key in (unused_slots := _unused_slots.get([])):
            unused_slots.remove(limit_key)
            return
        await self._sleep_until_slot(await rate_limits.reserve_rate_limit_slot(self._db, limit_key, Rate.parse(rate)))

    @asynccontextmanager
    async def admit_requests(self, rate: str, max_count: int) -> AsyncIterator[int]:
        """Yield how many requests `rate` admits within SEND_WINDOW_SECONDS, once the first is due and reserved.

        With none, yield 0 after a short sleep. So a long wait precedes an attempt, and the caller can end it.
        """
        limit_key, limit = self._build_limit_key(rate), Rate.parse(rate)
        delay_seconds = await rate_limits.try_reserve_rate_limit_slot(self._db, limit_key, limit, SEND_WINDOW_SECONDS)
        if delay_seconds is None:
            self._blocked_until = time.monotonic() + SEND_WINDOW_SECONDS
            await asyncio.sleep(SEND_WINDOW_SECONDS / 2)
            yield 0
            return
        await self._sleep_until_slot(max(0, delay_seconds))
        with _unused_slots.set(unused_slots := [limit_key]):
            yield min(max_count, 1 + int((SEND_WINDOW_SECONDS - delay_seconds) / limit.interval_seconds))
        if unused_slots:
            await rate_limits.release_rate_limit_slot(self._db, limit_key, limit)

    def _build_limit_key(self, rate: str, request_kind: str = "") -> str:
        # With `rate` in the key, an edited limit does not inherit the waits of the former one.
        return f"{self.account_id or f'{self._destination_name} {rate}'} {request_kind}".strip()

    async def _sleep_until_slot(self, delay_seconds: float) -> None:
        self._blocked_until = max(self._blocked_until, time.monotonic() + delay_seconds)
        await asyncio.sleep(delay_seconds)
