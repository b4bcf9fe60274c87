"""Recovery of expired claims, and the decision whether an expiry counts against the claim's rows."""

import math
import time
from uuid import UUID

from leadgate.database import leases
from leadgate.database.connection import Database
from leadgate.domain.errors import LedgerUnavailableError
from leadgate.queue.claims import end_claim

# A query that takes this long means that PostgreSQL was suspended or overloaded.
_STALL_THRESHOLD_SECONDS = leases.LEASE_TTL_SECONDS / 3
# Each claim that was held during an outage has been renewed or reaped within this time after it.
_OUTAGE_GRACE_SECONDS = leases.LEASE_TTL_SECONDS + 5


class ClaimReaper:
    """Requeues the rows of expired claims.

    While PostgreSQL is unavailable, a healthy worker can neither renew nor end its claims. So an expiry counts as a
    lost worker only if this process has seen no recent outage.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._last_outage_at = -math.inf

    async def end_expired_claims(self) -> int:
        """Return the number of expired claims."""
        claim_ids = await self._fetch_expired_claim_ids()
        is_lost = time.monotonic() - self._last_outage_at > _OUTAGE_GRACE_SECONDS
        for claim_id in claim_ids:
            await end_claim(self._db, claim_id, "started" if is_lost else "none")
        return len(claim_ids)

    async def _fetch_expired_claim_ids(self) -> list[UUID]:
        started_at = time.monotonic()
        try:
            claim_ids = await self._db.fetch_column("SELECT id FROM claims WHERE lease_until < now()")
        except LedgerUnavailableError:
            self._last_outage_at = time.monotonic()
            raise
        if time.monotonic() - started_at > _STALL_THRESHOLD_SECONDS:
            self._last_outage_at = time.monotonic()
        return claim_ids
