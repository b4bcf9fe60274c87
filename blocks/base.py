"""The base class of all destinations, and the context that a destination delivers in."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticUseDefault
lazy from yarl import URL

from blocks.dependency import DependencyWait, validate_after
from blocks.rate_limiter import RateLimiter
from leadgate.config.loader import Config
from leadgate.database.connection import Database
from leadgate.domain.delivery import Delivery, Dependency
from leadgate.domain.lead import EventKind
from leadgate.domain.outcome import Outcome
from leadgate.domain.rate import RateString
from leadgate.utils.http import HttpClient, HttpResponse
lazy from blocks.template_usage import find_dependency_variables


def _parse_json_text(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise PydanticUseDefault
    try:
        return json.loads(value)
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f'write a table, as JSON such as {{"name": "value"}}. See {position}') from None


# Annotate every table or list field with this: a saved block stores such a field as JSON text.
ACCEPT_JSON_TEXT = BeforeValidator(_parse_json_text)


@dataclass
class DeliveryContext:
    """The connections and cached state that one process holds for one configured destination."""

    name: str
    db: Database
    client: HttpClient
    # Values reused between deliveries, such as an access token. Discarded when the settings change.
    cache: dict[str, Any] = field(default_factory=dict)
    rate_limiter: RateLimiter = field(init=False)

    def __post_init__(self) -> None:
        self.rate_limiter = RateLimiter(self.db, self.name)


class Destination(BaseModel, ABC):
    model_config = ConfigDict(extra="forbid")

    # The Prefect block type that flows/prefect_compat/blocks.py derives from this class, or None for no block type.
    # Saved blocks are stored under the slug of this name, so it must never change.
    block_type_name: ClassVar[str | None] = None
    # The maximum number of deliveries passed to one `deliver` call.
    batch_size: ClassVar[int] = 100
    # Whether each delivery is a separate request, which decides how consecutive failures are counted.
    sends_request_per_delivery: ClassVar[bool] = False

    kinds: Annotated[Annotated[list[EventKind], Field(min_length=1)] | None, ACCEPT_JSON_TEXT] = Field(
        None,
        description='The event kinds to receive, such as ["lead", "opt_out"]. If not set: all for a CRM, else leads.',
    )
    after: str | None = Field(
        None, description="A destination to wait for, which gives templates record_id, record_url and owner."
    )
    redrive: bool | None = Field(
        None, description="Replay exhausted leads by itself, for three days. If not set: yes, except for /v1/events."
    )
    rate_limit: RateString | None = Field(
        None, description='The most calls that all workers together make, such as "100/10s".'
    )
    timeout: float = Field(30, gt=0, le=120, description="Seconds to wait for a reply.")

    @abstractmethod
    async def deliver(self, deliveries: Sequence[Delivery], context: DeliveryContext) -> list[Outcome]:
        """Return one outcome for each delivery, in order. A raised DeliveryError applies to all of them.

        All `deliveries` have the same `part`. The result may be shorter than `deliveries`, but not
        empty: the remaining deliveries were not sent, and are passed to a later call.
        """

    async def deliver_when_ready(self, deliveries: Sequence[Delivery], context: DeliveryContext) -> list[Outcome]:
        """Call `deliver` with those of `deliveries` that need not wait for `after`. The worker calls this."""
        if self.after is None or deliveries[0].part:
            return await self.deliver(deliveries, context)
        is_required = any(find_dependency_variables(text).required for _, text in self.list_templates())
        wait = DependencyWait(context.db, context.name, self.after, is_required)
        return await wait.deliver(deliveries, partial(self.deliver, context=context))

    def list_templates(self) -> list[tuple[str, str]]:
        """Return (key path, text) for each template that may use DEPENDENCY_VARIABLES.

        If one uses such a variable with no fallback, a delivery waits for `after` with no timeout.
        """
        return []

    def validate_dependency(self, config: Config, name: str) -> None:
        """Raise ValueError, whose message begins with the key, if `after` is invalid or a template lacks it."""
        validate_after(config, name, {name: self.after})
        for key, text in self.list_templates():
            if self.after is None and (names := find_dependency_variables(text).used):
                raise ValueError(f'{key}: {min(names)} comes from another destination. Name it, as in after = "crm".')

    def add_placeholders(self, delivery: Delivery) -> Delivery:
        """Return `delivery` for a preview, with a placeholder for each value that `after` would supply."""
        if self.after is None:
            return delivery
        record = ("RECORD_ID", "https://example.com/RECORD_URL", "OWNER@example.com")
        return replace(delivery, dependency=Dependency(self.after, "delivered", *record))

    def bind_config(self, config: Config, name: str) -> None:
        """Resolve settings that refer to the rest of `config`, in which this destination is `name`.

        Raises ValueError, whose message begins with the key.
        """

    async def check_settings(self, context: DeliveryContext) -> list[str]:
        """Return the problems that would make deliveries fail, with no write request. May raise DeliveryError."""
        return []

    async def find_invalid_owners(self, emails: Sequence[str], context: DeliveryContext) -> list[str]:
        """Return those of `emails` that cannot own a record in this destination. May raise DeliveryError."""
        return []

    def validate_source_mapping(self, table: Mapping[str, Any]) -> None:
        """Raise ValueError if a source's `mapping.<destination>` table is invalid for this destination."""
        raise ValueError("this type of destination takes no mapping")

    async def find_source_mapping_problems(self, table: Mapping[str, Any], context: DeliveryContext) -> list[str]:
        """Like `check_settings`, for a source's validated mapping `table`. Each problem begins with its key."""
        return []

    async def find_warnings(self, context: DeliveryContext) -> list[str]:
        """Like `check_settings`, for limits that fail no delivery. May raise DeliveryError."""
        return []

    def preview_payload(self, delivery: Delivery) -> dict[str, Any]:
        """Return the payload that would create a new record, with no request."""
        raise NotImplementedError

    def preview_note(self, delivery: Delivery) -> str | None:
        """Return the note that would be attached to a new record, as plain text."""
        return None

    def admit_batch(self, context: DeliveryContext) -> AbstractAsyncContextManager[int]:
        """Yield how many deliveries a `deliver` call in the block may get, or 0 if the caller must ask again."""
        if self.rate_limit and self.sends_request_per_delivery:
            return context.rate_limiter.admit_requests(self.rate_limit, self.batch_size)
        return nullcontext(self.batch_size)

    async def wait_for_rate_limit(self, context: DeliveryContext) -> None:
        if self.rate_limit:
            await context.rate_limiter.acquire_slot(self.rate_limit)

    async def send_request(self, context: DeliveryContext, method: str, url: str | URL, **options: Any) -> HttpResponse:
        """Send one request under `rate_limit`. Raises a retryable DeliveryError if there is no response."""
        await self.wait_for_rate_limit(context)
        return await context.client.request(method, url, timeout=self.timeout, **options)
