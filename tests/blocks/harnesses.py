"""Harnesses that give each block and its fake a common interface, so that one test runs against every destination.

To run the contract suite against a new CRM, add its harness here and its fixture to `conftest.CRMS`.
"""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from types import SimpleNamespace

from blocks.base import DeliveryContext
from blocks.hubspot.block import HubSpot
from blocks.local.block import LocalTable
from blocks.pipedrive.block import Pipedrive
from blocks.salesforce.block import Salesforce
from tests.blocks.deliveries import ADA_EMAIL, assign_person_ids
from tests.support.fake_server import FakeServer

LEAD_FIELDS = ["first_name", "last_name", "phone", "company", "job_title"]


def build_block(block_class, fake, **settings):
    table = {key: value for key, value in fake.settings.items() if key != "type"}
    return block_class(**table | {"rate_limit": None} | settings)


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 - the fake runs in another thread
            await asyncio.sleep(0.01)


async def expire_unconfirmed_writes(db):
    await db.execute(
        """UPDATE crm_links SET unconfirmed_until = now() WHERE unconfirmed_write IS NOT NULL;
           UPDATE crm_related SET unconfirmed_until = now()"""
    )


@dataclass
class DestinationHarness:
    fake: FakeServer
    context: DeliveryContext
    settings: dict = field(default_factory=dict)
    # The `mapping` table of each configured source for this destination.
    source_tables: list = field(default_factory=list)
    # `Config.rules` and `Config.owners`.
    rules: list = field(default_factory=list)
    schedules: dict = field(default_factory=dict)

    def __post_init__(self):
        if self.fake:
            # Searches return no new record until a test calls `fake.index.apply_pending_writes()`.
            self.fake.index.lag_seconds = 3600

    @property
    def block(self):
        return self._bind_sources(build_block(self.block_class, self.fake, **self.settings))

    def _bind_sources(self, block):
        sources = {n: SimpleNamespace(mapping={self.context.name: t}) for n, t in enumerate(self.source_tables)}
        block.bind_config(SimpleNamespace(sources=sources, rules=self.rules, owners=self.schedules), self.context.name)
        return block

    def get_property_name(self, lead_field):
        """Return the property that `lead_field` maps to by default."""
        return self.property_names[LEAD_FIELDS.index(lead_field)]

    def clone_with_name(self, name, **settings):
        """Return another destination for the same account, with an empty cache like a new worker's."""
        context = DeliveryContext(name, self.context.db, self.context.client)
        return replace(self, context=context, settings=self.settings | settings)

    async def deliver(self, *deliveries):
        return await self.block.deliver(await assign_person_ids(self.context.db, deliveries), self.context)

    async def deliver_and_get_follow_ups(self, part, *deliveries):
        """Deliver leads, and build their follow-up deliveries for `part` as the pipeline does."""
        deliveries = await assign_person_ids(self.context.db, deliveries)
        return [
            replace(delivery, part=part, details=follow_up.details, record_id=outcome.record_id)
            for delivery, outcome in zip(deliveries, await self.deliver(*deliveries), strict=True)
            for follow_up in outcome.follow_ups
            if follow_up.part == part
        ]

    def refresh_email_index(self):
        """Apply pending index writes only if the CRM finds emails by search. The others must not depend on it."""
        if self.block_class.adapter_type.has_email_search_lag:
            self.fake.index.apply_pending_writes()

    def commit_write(self, request):
        """Commit a request that `HangFault` intercepted, as a CRM may after the client has disconnected."""
        self.fake.handle_request(request)

    def record_rate_slots(self):
        """Return a list that receives (rate, request kind) for each rate limit slot. No slot is waited for."""
        slots = []

        async def acquire_rate_slot(rate, request_kind=""):
            slots.append((rate, request_kind))

        self.context.rate_limiter.acquire_slot = acquire_rate_slot
        return slots

    async def retry_deliveries(self, *deliveries):
        return await self.deliver(*(replace(d, last_attempt_at=datetime.now(UTC)) for d in deliveries))

    async def find_records(self, email):
        return self.fake.find_by_email(email)

    async def fetch_contact(self, email=ADA_EMAIL):
        """Return the non-blank lead fields of the record with `email`, of which there must be exactly one."""
        (record,) = await self.find_records(email)
        return self._to_lead_fields(record)

    async def fetch_all_contacts(self):
        """Return each record's email and lead fields, oldest first."""
        return [(r.get(self.email_property), self._to_lead_fields(r)) for r in await self.fetch_all_records()]

    def _to_lead_fields(self, record):
        values = {name: record.get(self.get_property_name(name)) for name in LEAD_FIELDS}
        return {name: v for name, v in values.items() if v not in (None, "[not provided]")}

    def _to_crm_properties(self, fields):
        return {self.get_property_name(name): value for name, value in fields.items()}


class HubSpotHarness(DestinationHarness):
    block_class = HubSpot
    property_names = ("firstname", "lastname", "phone", "company", "jobtitle")
    email_property = "email"

    async def fetch_all_records(self):
        return list(self.fake.contacts.values())

    def add_record(self, email=None, **fields):
        """Add a record as a CRM user would, and return its id."""
        return self.fake.add_record(email, **self._to_crm_properties(fields))

    def add_property(self, name, kind, *, multiple=False):
        """`kind` is "number", "date", "boolean", or a dict of option labels by value."""
        self.fake.properties[name] = "bool" if kind == "boolean" else kind
        self.fake.multi_select_fields |= {name} if multiple else set()

    def delete_property(self, name):
        del self.fake.properties[name]

    def add_user(self, email):
        self.fake.owners[str(900 + len(self.fake.owners))] = email

    def deactivate_user(self, email):
        self.fake.owners = {id_: owner_email for id_, owner_email in self.fake.owners.items() if owner_email != email}

    def get_owner_email(self, record_id):
        return self.fake.owners.get(self.fake.contacts[record_id].get("hubspot_owner_id"))

    def add_second_credentials(self):
        """Return the settings for a second key to the same account."""
        self.fake.other_tokens.add("pat-na1-second")
        return {"token": "pat-na1-second"}

    def forbid_notes(self):
        self.fake.forbidden_resources.add("notes")

    def forbid_opt_outs(self):
        self.fake.forbidden_resources.add("communication-preferences")

    def is_opted_out(self, record_id):
        return self.fake.contacts[record_id]["email"] in self.fake.opted_out_emails


class SalesforceHarness(DestinationHarness):
    block_class = Salesforce
    property_names = ("FirstName", "LastName", "Phone", "Company", "Title")
    email_property = "Email"

    async def fetch_all_records(self):
        return list(self.fake.leads.values())

    def add_record(self, email=None, **fields):
        required = dict.fromkeys(["LastName", "Company"], "[not provided]")
        properties = self._to_crm_properties(fields) | ({"Email": email} if email else {})
        return self.fake.add_record("Lead", **required | properties)

    def add_property(self, name, kind, *, multiple=False):
        types = {"number": "double"}
        self.fake.fields["Lead"][name] = types.get(kind, kind) if isinstance(kind, str) else kind
        self.fake.multi_select_fields |= {name} if multiple else set()

    def delete_property(self, name):
        del self.fake.fields["Lead"][name]

    def add_user(self, email):
        self.fake.add_record("User", Email=email, IsActive=True)

    def deactivate_user(self, email):
        for user in self.fake.users.values():
            user["IsActive"] &= user["Email"] != email

    def get_owner_email(self, record_id):
        return self.fake.users.get(self.fake.leads[record_id].get("OwnerId"), {}).get("Email")

    def add_second_credentials(self):
        self.fake.other_secrets.add("second-secret")
        return {"client_secret": "second-secret"}

    def forbid_notes(self):
        self.fake.forbidden_resources.add("Task")

    def forbid_opt_outs(self):
        self.delete_property("HasOptedOutOfEmail")

    def is_opted_out(self, record_id):
        return (self.fake.leads | self.fake.contacts)[record_id]["HasOptedOutOfEmail"]


class PipedriveHarness(DestinationHarness):
    block_class = Pipedrive
    property_names = LEAD_FIELDS
    email_property = "email"

    async def fetch_all_records(self):
        return list(self.fake.persons.values())

    def _to_lead_fields(self, record):
        fields = super()._to_lead_fields(record)
        # Pipedrive requires a name, so it may hold the email or phone as a placeholder.
        if fields.get("first_name") == (record["email"] or record["phone"]):
            del fields["first_name"]
        return fields

    def add_record(self, email=None, **fields):
        return self.fake.add_record(email, **{"first_name": email or fields.get("phone")} | fields)

    def add_property(self, name, kind, *, multiple=False):
        types = {"number": "double", "boolean": {"true": "Yes", "false": "No"}}
        self.fake.fields[name] = types.get(kind, kind) if isinstance(kind, str) else kind
        self.fake.multi_select_fields |= {name} if multiple else set()

    def delete_property(self, name):
        del self.fake.fields[name]

    def add_user(self, email):
        self.fake.users[900 + len(self.fake.users)] = {"email": email, "active_flag": True}

    def deactivate_user(self, email):
        for user in self.fake.users.values():
            user["active_flag"] &= user["email"] != email

    def get_owner_email(self, record_id):
        """Return None for the token's user, who is the default owner."""
        owner_id = self.fake.persons[record_id]["owner_id"]
        return self.fake.users[owner_id]["email"] if owner_id >= 900 else None

    def add_second_credentials(self):
        self.fake.other_tokens.add("second-token")
        return {"token": "second-token"}

    def forbid_notes(self):
        self.fake.forbidden_resources.add("notes")

    def forbid_opt_outs(self):
        self.fake.has_campaigns, self.fake.rejects_status_without_campaigns = False, True

    def is_opted_out(self, record_id):
        return self.fake.persons[record_id].get("marketing_status") == "unsubscribed"


class LocalTableHarness(DestinationHarness):
    property_names = LEAD_FIELDS
    email_property = "email"

    @property
    def block(self):
        return self._bind_sources(LocalTable(**self.settings))

    async def fetch_all_records(self):
        return [row._asdict() for row in await self.context.db.fetch_rows("TABLE contacts ORDER BY id")]

    async def find_records(self, email):
        return [row for row in await self.fetch_all_records() if row["email"] == email]
