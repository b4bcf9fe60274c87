"""The base class of CRM destinations: the common settings, and delegation to `CrmEngine`."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr, field_validator

from blocks.base import ACCEPT_JSON_TEXT, DeliveryContext, Destination
from blocks.crm import notes
from blocks.crm.account import CrmAccount, fetch_cached, suppress_forbidden
from blocks.crm.adapter import CrmAdapter, CrmProperty
from blocks.crm.engine import CrmEngine
from blocks.crm.mapper import PropertyMapper
from blocks.crm.mapping import PropertyMappings, find_misspelled_fields
from blocks.crm.merge import MergeInput, is_lead, merge_events
from blocks.crm.responses import FIELD_NAME_PATTERN
from blocks.crm.sales.rendering import preview_records
from blocks.crm.session import CrmSession
from leadgate.config.loader import Config
from leadgate.domain.delivery import Delivery
from leadgate.domain.outcome import DeliveryError, Outcome, OutcomeKind
from leadgate.routing.rules import Rule
from leadgate.routing.schedules import OwnerSchedule
from leadgate.utils.http import parse_url

_NO_PERSON_OUTCOME = Outcome(
    OutcomeKind.TERMINAL,
    "no person",
    "This event holds no person, and a CRM takes only people. "
    "Route its source to an http or local destination, then replay.",
)


def _validate_base_url(text: str) -> str:
    url = parse_url(text)
    if url.query_string or url.user or url.password:
        raise ValueError("write the address with no login and no query")
    return text.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_validate_base_url)]


def validate_api_token(token: SecretStr, remedy: str) -> SecretStr:
    """Strip whitespace from `token`. Raises ValueError with `remedy` if it cannot go in an HTTP header."""
    text = token.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError(remedy)
    return SecretStr(text)


def format_account_id(vendor: str, vendor_account_id: object, base_url: str, vendor_domain: str) -> str:
    """Return an id for `fetch_account_id`. A host outside `vendor_domain` has its own id space, so it is included."""
    is_vendor_host = str(parse_url(base_url).host).endswith(f".{vendor_domain}")
    return f"{vendor} {vendor_account_id}" + ("" if is_vendor_host else f" at {base_url}")


def derive_account_id(api_key: str) -> str:
    """Return a substitute account id for an `api_key` that lacks the permission to fetch the real one."""
    return f"key {sha256(api_key.encode()).hexdigest()[:16]}"


class Crm(Destination):
    adapter_type: ClassVar[type[CrmAdapter]]
    # The keys of a source's mapping table that are settings, not property names.
    source_setting_keys: ClassVar[Collection[str]] = ()

    mapping: Annotated[PropertyMappings, ACCEPT_JSON_TEXT] = Field(
        {}, description="For each CRM property, the lead field, form answer or constant it gets."
    )
    note: bool = Field(True, description="Add a note with what the person wrote.")
    settle_time: float = Field(120, ge=0, le=3600, description="Seconds for which an unanswered write may still land.")
    native_opt_out: bool = Field(
        False, description="On a withdrawal, also set the CRM's own flag. It may be irreversible."
    )
    _source_tables: list[Mapping[str, Any]] = PrivateAttr([])
    _rules: Sequence[Rule] = PrivateAttr(())
    _schedules: Mapping[str, OwnerSchedule] = PrivateAttr({})

    @field_validator("mapping")
    @classmethod
    def _validate_mapping(cls, mapping: PropertyMappings) -> PropertyMappings:
        _validate_property_names(mapping)
        if setting_keys := mapping.keys() & cls.source_setting_keys:
            raise ValueError(f"{min(setting_keys)} is a key of the destination; move it up")
        PropertyMapper(cls.adapter_type, mapping, None).resolve_mappings({})
        return mapping

    @abstractmethod
    def create_adapter(self, session: CrmSession) -> CrmAdapter:
        """Build the vendor's adapter, with no request."""

    def bind_config(self, config: Config, name: str) -> None:
        self._source_tables = [source.mapping[name] for source in config.sources.values() if name in source.mapping]
        self._rules, self._schedules = config.rules, config.owners

    def bind_adapter(self, context: DeliveryContext) -> CrmAdapter:
        async def acquire_rate_slot(rate: str, request_kind: str) -> None:
            if self.rate_limit:
                await context.rate_limiter.acquire_slot(rate, request_kind)

        return self.create_adapter(CrmSession(partial(self.send_request, context), acquire_rate_slot, context.cache))

    async def load_account(self, context: DeliveryContext) -> CrmAccount:
        """Return the account that the credentials belong to. Its id is fetched once for each `context`."""
        adapter = self.bind_adapter(context)
        account_id = await fetch_cached(context.cache, "account", math.inf, adapter.fetch_account_id)
        context.rate_limiter.account_id = account_id
        return CrmAccount(account_id, adapter, context, self.timeout, self.settle_time, self._rules, self._schedules)

    async def deliver(self, deliveries: Sequence[Delivery], context: DeliveryContext) -> list[Outcome]:
        outcomes = {}
        if leads := [delivery for delivery in deliveries if not isinstance(delivery.content, str)]:
            try:
                engine = CrmEngine(await self.load_account(context), self._build_mapper, self.note, self.native_opt_out)
                outcomes = await engine.deliver(leads)
            except DeliveryError as error:
                outcomes = {delivery.id: error.outcome for delivery in leads}
        return [outcomes.get(delivery.id, _NO_PERSON_OUTCOME) for delivery in deliveries]

    def preview_payload(self, delivery: Delivery) -> dict[str, Any]:
        if isinstance(lead := delivery.content, str):
            raise DeliveryError(_NO_PERSON_OUTCOME)
        mapper = self._build_mapper(None)
        submission = MergeInput(delivery, mapper.build_candidates(delivery))
        merged = merge_events(
            [submission], None if is_lead(delivery) else {}, {}, mapper.resolve_mappings(delivery.mapping)
        )
        if lead.email:
            return {self.adapter_type.email_property: lead.email.lower()} | merged.changes
        return {self.adapter_type.phone_property: lead.phone} | merged.changes

    def preview_note(self, delivery: Delivery) -> str | None:
        if not self.note or isinstance(delivery.content, str):
            return None
        note = notes.compose_note(delivery, self._build_mapper(None).resolve_event_mappings(delivery), {})
        return note.text if note else None

    def preview_sales_records(self, delivery: Delivery) -> dict[str, dict[str, Any]]:
        """Return the "deal" and the "task" that the rules ask for, with no request."""
        return preview_records(self._rules, self._schedules, delivery)

    async def check_settings(self, context: DeliveryContext) -> list[str]:
        mapper = await self._load_mapper(context)
        problems = [f"mapping.{problem}" for problem in mapper.find_problems({}) + find_misspelled_fields(self.mapping)]
        adapter = self.bind_adapter(context)
        problems += await adapter.check_permissions(mapper.resolve_mappings({}).keys())
        if self.native_opt_out and not await (opt_out := adapter.build_opt_out_adapter()).has_access():
            problems.append(f"native_opt_out: {opt_out.permission_hint}.")
        return problems

    async def find_warnings(self, context: DeliveryContext) -> list[str]:
        mapper, names = self._build_mapper(None), dict[str, None]()
        for table in ({}, *self._source_tables):
            # `validate_source_mapping` reports an invalid table.
            with suppress(ValueError):
                configured = {name.lower() for name in (*self.mapping, *table)}
                mappings = mapper.resolve_mappings(table).items()
                names |= {n: None for n, m in mappings if n.lower() in configured and m.write != "on-create"}
        warnings = await self.bind_adapter(context).find_unsupported_properties(names) if names else []
        return [f"mapping.{warning}" for warning in warnings]

    async def find_invalid_owners(self, emails: Sequence[str], context: DeliveryContext) -> list[str]:
        users = await self.bind_adapter(context).fetch_users({email.lower() for email in emails}, ())
        active_emails = {user.email for user in users if user.is_active}
        return [email for email in emails if email.lower() not in active_emails]

    def validate_source_mapping(self, table: Mapping[str, Any]) -> None:
        mapper = self._build_mapper(None)
        _validate_property_names(mapper.parse_source_mappings(table))
        mapper.resolve_mappings(table)

    async def find_source_mapping_problems(self, table: Mapping[str, Any], context: DeliveryContext) -> list[str]:
        mapper = await self._load_mapper(context)
        mappings = mapper.parse_source_mappings(table)
        return mapper.find_problems(table, mappings.keys()) + find_misspelled_fields(mappings)

    async def _load_mapper(self, context: DeliveryContext) -> PropertyMapper:
        # `check_permissions` reports a missing permission to list the properties.
        return self._build_mapper(await suppress_forbidden(self.bind_adapter(context).fetch_properties()))

    def _build_mapper(self, properties: list[CrmProperty] | None) -> PropertyMapper:
        return PropertyMapper(
            self.adapter_type, self.mapping, properties, self.source_setting_keys, self._source_tables
        )


def _validate_property_names(mappings: PropertyMappings) -> None:
    for name in mappings:
        # Property names are interpolated into queries.
        if not FIELD_NAME_PATTERN.fullmatch(name):
            raise ValueError(f"{name!r} is no API name. Put the CRM's property on the left")
        if name.lower() in ("email", "id"):
            raise ValueError(f"{name} identifies the record, so it cannot be mapped")
