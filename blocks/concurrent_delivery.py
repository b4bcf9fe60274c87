"""Helpers for destinations that send one request for each delivery."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence

from leadgate.domain.delivery import Delivery
from leadgate.domain.lead import Lead
from leadgate.domain.outcome import DeliveryError, Outcome, OutcomeKind

_RECORD_ID_PATTERN = re.compile(r"[\w.:/#=-]{1,100}", re.ASCII)
# No request starts later than this into a batch, so that a slow destination's outcomes are stored
# promptly and a pause, an erasure or SIGTERM can stop the remaining deliveries.
SEND_WINDOW_SECONDS = 2
_NO_PERSON_OUTCOME = Outcome(
    OutcomeKind.TERMINAL,
    "no person",
    "This event holds no person. Route its source to an http or local destination, then replay.",
)


async def send_individually(
    deliveries: Sequence[Delivery], send: Callable[[Delivery], Awaitable[Outcome]], concurrency: int
) -> list[Outcome]:
    """Call `send` with bounded concurrency, and return the outcomes of the started deliveries in order."""
    queue = iter(enumerate(deliveries))
    outcomes: dict[int, Outcome] = {}
    deadline = time.monotonic() + SEND_WINDOW_SECONDS

    async def consume_queue() -> None:
        nonlocal deadline
        while time.monotonic() < deadline and (item := next(queue, None)):
            index, delivery = item
            outcomes[index] = await capture_outcome(send(delivery))
            if outcomes[index].kind in (OutcomeKind.RATE_LIMITED, OutcomeKind.CREDENTIALS):
                deadline = 0  # The remaining requests would fail too.

    await asyncio.gather(*(consume_queue() for _ in deliveries[:concurrency]))
    return [outcomes[index] for index in range(len(outcomes))]


def parse_record_id(value: object) -> str | None:
    """Return `value` if it has the form of an id. Ids go into the flow run's log, so an email is rejected."""
    return str(value) if isinstance(value, str | int) and _RECORD_ID_PATTERN.fullmatch(str(value)) else None


def require_lead(delivery: Delivery) -> Lead:
    if not isinstance(delivery.content, Lead):
        raise DeliveryError(_NO_PERSON_OUTCOME)
    return delivery.content


async def capture_outcome(attempt: Awaitable[Outcome]) -> Outcome:
    try:
        return await attempt
    except DeliveryError as error:
        return error.outcome
