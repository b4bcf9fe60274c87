"""`run_verification` against each CRM's fake, with every kind of related record enabled."""

import asyncio
from copy import deepcopy

import pytest

from blocks.base import DeliveryContext
from blocks.crm.block import Crm
from blocks.registry import DESTINATION_LOADERS
from blocks.verification import calls
from blocks.verification.record_types import RECORD_TYPES
from blocks.verification.runner import run_verification
from blocks.verification.sample import SamplePerson
from blocks.verification.state import VerificationPlan
from leadgate.database.connection import Database
from leadgate.routing.rules import Rule
from leadgate.utils.http import HttpClient
from tests.support.fake_server import DropResponseFault, FakeResponse, HangFault

PERSON = SamplePerson(marker="0123456789ab", phone="+12025550142")
TABLE_NAMES = ("contacts", "notes", "companies", "leads", "tasks", "members", "persons", "organizations")
TABLE_NAMES += ("deals", "activities", "accounts", "opportunities", "contact_roles")
SALES_RULE = Rule(
    name="demo",
    deal={"name": "Demo", "pipeline": "Sales", "stage": "Discovery", "amount": "5"},
    task={"subject": "Call"},
)


@pytest.fixture
async def context():
    """The database is never opened, so any use of the ledger fails the test."""
    async with HttpClient() as client:
        yield DeliveryContext("crm", Database(""), client)


@pytest.fixture(autouse=True)
def _remove_delays(monkeypatch):
    monkeypatch.setattr(calls, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(calls, "POLL_INTERVAL_SECONDS", 0)


@pytest.fixture
def account(crm):
    return enable_related_records(crm)


def enable_related_records(crm):
    crm.fake.index.lag_seconds = 0
    crm.settings = {"settle_time": 0}
    if crm.fake.settings["type"] == "salesforce":
        crm.settings["campaign"] = crm.fake.add_record("Campaign", Name="Webinar")
    else:
        crm.settings["companies"] = True
    return crm


async def verify(crm, **options):
    return await run_verification(VerificationPlan(crm.block, person=PERSON, **options), crm.context)


def get_details(report, status):
    return {step.name: step.detail for step in report.steps if step.status == status}


def copy_records(crm):
    return deepcopy({name: getattr(crm.fake, name, {}) for name in TABLE_NAMES})


def get_contact_id(crm):
    """Return the id of the test person's record."""
    (record,) = crm.fake.find_by_email(PERSON.email)
    tables = (getattr(crm.fake, name, {}) for name in TABLE_NAMES)
    return next(id_ for table in tables for id_, each in table.items() if each is record)


def build_error_response(crm, status_code, message):
    bodies = {
        "hubspot": {"category": "FAILED", "message": message},
        "salesforce": [{"errorCode": "FAILED", "message": message}],
        "pipedrive": {"success": False, "error": message},
    }
    return FakeResponse(status_code, bodies[crm.fake.settings["type"]])


def is_create(request):
    return request.is_write and request.method == "POST" and not request.path.endswith(("/update", "/default"))


def is_update(request):
    return request.method == "PATCH" or request.path.endswith("/update")


def is_phone_search(request):
    return "search" in request.path and "phone" in f"{request.query}{request.body}".lower()


async def test_all_assumptions_hold_and_existing_records_are_unchanged(account):
    account.add_record("ada@example.com", first_name="Ada", phone=PERSON.phone)
    account.add_record(phone=PERSON.phone)
    account.add_user("sam@example.com")
    account.add_property("size", {"small": "Small", "large": "Large"})
    account.add_property("budget", "number")
    account.add_property("start", "date")
    account.add_property("subscribed", "boolean")
    account.settings["mapping"] = {"size": "utm_source", "budget": "Budget?", "subscribed": "consent"}
    records_before = copy_records(account)

    report = await verify(
        account, owner_emails=["Sam@example.com"], source_mappings={"form": {"start": "When?"}}, rules=[SALES_RULE]
    )

    held = get_details(report, "held")
    assert get_details(report, "failed") == {}
    assert get_details(report, "skipped").keys() <= {"unique email"}
    assert {"size", "budget", "subscribed"} <= set(held["mapping"].split(", "))
    assert (held["owner"], held["mapping of form"]) == ("sam@example.com", "start")
    assert [record.type for record in report.records] == [
        record_type.label for record_type in VerificationPlan(account.block).record_types.values()
    ]
    assert copy_records(account) == records_before


def test_every_crm_has_record_types():
    models = [load_model() for load_model in DESTINATION_LOADERS.values()]

    assert RECORD_TYPES.keys() == {model.adapter_type for model in models if issubclass(model, Crm)}


async def test_every_related_adapter_has_a_record_type(account):
    kinds = {each.follow_up_kind for each in account.block.bind_adapter(account.context).build_related_adapters()}

    assert kinds == {kind for kind, each in VerificationPlan(account.block).record_types.items() if each.setting}


async def test_disabled_features_are_skipped_with_a_reason(crm):
    crm.fake.index.lag_seconds, crm.settings["note"] = 0, False

    report = await verify(crm)

    skipped = get_details(report, "skipped")
    assert (skipped["note"], len(report.records), get_details(report, "failed")) == ("`note` is off.", 1, {})
    assert "No rule names an owner" in skipped["owner"]
    assert ("No rule has a `deal`" in skipped["deal"], "No rule has a `task`" in skipped["task"]) == (True, True)


async def test_refused_credentials_skip_the_other_steps(account):
    account.fake.fault = lambda _: build_error_response(account, 401, "Expired")

    report = await verify(account)

    assert "It said: Expired" in get_details(report, "failed")["credentials"]
    assert (get_details(report, "skipped")["create"], account.fake.writes) == ("`credentials` failed.", [])


async def test_forbidden_note_is_reported_with_a_remedy(account):
    account.forbid_notes()
    records_before = copy_records(account)

    detail = get_details(await verify(account), "failed")["note"]

    assert "or set note = false. It said: " in detail
    assert copy_records(account) == records_before


async def test_search_index_that_never_updates_fails_the_lookups(account):
    account.fake.index.lag_seconds = 3600
    records_before = copy_records(account)

    failed = get_details(await verify(account), "failed")

    assert "did not return it within 0 s" in failed["find by phone"]
    assert ("find by email" in failed) == account.block.adapter_type.has_email_search_lag
    assert copy_records(account) == records_before


async def test_search_is_polled_until_the_index_updates(account):
    account.settings["settle_time"] = 30
    search_count = 0

    def return_no_hits_initially(request):
        """The first searches precede the create, and Pipedrive sends two for each lookup."""
        nonlocal search_count
        search_count += is_phone_search(request)
        if is_phone_search(request) and search_count <= 6:
            return FakeResponse(200, {"results": [], "searchRecords": [], "success": True, "data": {"items": []}})
        return None

    account.fake.fault = return_no_hits_initially

    assert "find by phone" in get_details(await verify(account), "held")
    assert search_count > 6


async def test_value_that_an_automation_overwrites_is_reported(account):
    def overwrite_job_title(_):
        for record in account.fake.find_by_email(PERSON.email):
            record[account.get_property_name("job_title")] = "Overwritten"

    account.fake.fault = overwrite_job_title

    failed = get_details(await verify(account), "failed")

    assert failed.keys() == {"mapping", "update"}
    assert "'Updated test record' was written, but 'Overwritten' was read" in failed["update"]


async def test_unknown_property_and_inactive_owner_fail_only_their_steps(account):
    account.settings["mapping"] = {"missing": "Budget?"}

    report = await verify(account, owner_emails=["gone@example.com"])

    assert "missing" in get_details(report, "failed")["settings"]
    assert "gone@example.com is not an active user" in get_details(report, "failed")["users"]


async def test_record_that_already_has_the_email_is_not_written_or_deleted(account):
    account.add_record(PERSON.email)

    report = await verify(account)

    assert (get_details(report, "failed").keys(), account.fake.writes) == ({"unknown email"}, [])


async def test_record_named_in_a_duplicate_response_is_not_deleted(hubspot):
    existing_id = enable_related_records(hubspot).add_record("ada@example.com")
    hubspot.fake.inject_faults(
        build_error_response(hubspot, 409, f"Contact already exists. Existing ID: {existing_id}")
    )

    report = await verify(hubspot)

    assert "already exists" in get_details(report, "failed")["create"]
    assert (report.records, len(hubspot.fake.writes)) == ([], 1)


@pytest.mark.parametrize("email", ["ada@example.com", PERSON.email])
async def test_existing_record_that_a_create_returns_is_not_written_or_deleted(account, email):
    """A CRM that deduplicates by phone returns an existing record, which may have gained the test email."""
    existing_id = account.add_record(phone=PERSON.phone)
    body = {
        "hubspot": {"results": [{"id": existing_id}]},
        "salesforce": [{"id": existing_id, "success": True}],
        "pipedrive": {"success": True, "data": {"id": existing_id}},
    }[account.fake.settings["type"]]

    def return_existing_record(request):
        if request.is_write:
            table = next(t for name in TABLE_NAMES if existing_id in (t := getattr(account.fake, name, {})))
            table[existing_id] |= {account.email_property: email, "emails": [{"value": email}]}
            return FakeResponse(200, body)
        return None

    account.fake.fault = return_existing_record

    report = await verify(account)

    assert get_details(report, "failed").keys() == {"create", "cleanup"}
    assert "is not the test person's alone" in get_details(report, "failed")["create"]
    assert len(account.fake.writes) == 1


async def test_contact_that_is_merged_or_converted_is_not_deleted(account):
    real_id = account.add_record("ada@example.com")

    def merge_contact(request):
        if is_update(request):
            account.fake.fault = None
            if account.fake.settings["type"] == "salesforce":
                account.fake.convert_lead(get_contact_id(account))
            else:
                account.fake.merge_records(get_contact_id(account), real_id)

    account.fake.fault = merge_contact

    (record,) = (await verify(account)).records

    assert (record.deleted, "merged, converted" in record.problem) == (False, True)
    assert account.fake.find_by_email("ada@example.com")
    assert not [request for request in account.fake.requests if request.method == "DELETE"]


@pytest.mark.parametrize("crm", ["hubspot", "pipedrive"], indirect=True)
@pytest.mark.parametrize("domain", ["example.com", PERSON.company_domain])
async def test_existing_company_is_not_deleted(account, domain):
    if account.fake.settings["type"] == "hubspot":
        account.fake.add_company(domain=domain)
    else:
        account.fake.add_organization("Example", domain)
    records_before = copy_records(account)

    report = await verify(account)

    assert "company" in get_details(report, "held" if domain == "example.com" else "skipped")
    assert copy_records(account) == records_before


async def test_record_is_deleted_after_each_lost_create_response(account):
    records_before = copy_records(account)
    await verify(account, rules=[SALES_RULE])
    create_count = sum(map(is_create, account.fake.requests))

    for index in range(create_count):
        account.fake.inject_faults(*[None] * index, DropResponseFault(), when=is_create)

        report = await verify(account, rules=[SALES_RULE])

        assert "no valid reply" in next(iter(get_details(report, "failed").values()))
        assert copy_records(account) == records_before


async def test_unconfirmed_create_that_is_not_found_is_reported(account):
    account.fake.inject_faults(HangFault(0))

    report = await verify(account)

    assert [(record.id, record.deleted) for record in report.records] == [(None, False)]
    assert len(account.fake.writes) == 1


async def test_rate_limited_create_and_lost_delete_response_are_retried(account):
    faults = {"POST": FakeResponse(429, {}, {"Retry-After": "0.001"}), "DELETE": DropResponseFault()}
    account.fake.fault = lambda request: faults.pop(request.method, None) if request.is_write else None

    assert (get_details(await verify(account), "failed"), faults) == ({}, {})


@pytest.mark.parametrize("status_code", [403, 404])
async def test_records_that_cannot_be_deleted_are_named_with_id_and_url(account, status_code):
    response = build_error_response(account, status_code, "No")
    account.fake.fault = lambda request: response if request.method == "DELETE" else None

    report = await verify(account)

    contact, *_, newest = report.records
    assert get_details(report, "failed") == {"cleanup": f"0 of {len(report.records)}"}
    assert all(record.id and record.url and record.problem for record in report.records)
    assert contact.id == get_contact_id(account)
    assert (contact.id in contact.url, newest.id in newest.url) == (True, True)


@pytest.mark.parametrize("is_cancelled_request", [is_create, is_update])
async def test_cancellation_deletes_the_records(account, is_cancelled_request):
    records_before, loop = copy_records(account), asyncio.get_running_loop()

    def commit_and_cancel(request):
        if is_cancelled_request(request):
            account.fake.fault = None
            account.commit_write(request)
            loop.call_soon_threadsafe(task.cancel)
            return HangFault()
        return None

    account.fake.fault = commit_and_cancel
    task = asyncio.create_task(verify(account))
    report = await task

    assert (report.interrupted, get_details(report, "skipped")["note"]) == (True, "Interrupted.")
    assert (get_details(report, "held")["cleanup"], copy_records(account)) == ("1 of 1", records_before)


async def test_cancelled_cleanup_names_the_remaining_records(account):
    loop = asyncio.get_running_loop()

    def cancel_on_delete(request):
        if request.method == "DELETE":
            loop.call_soon_threadsafe(task.cancel)
            return HangFault()
        return None

    account.fake.fault = cancel_on_delete
    task = asyncio.create_task(verify(account))
    report = await task

    assert (report.interrupted, {record.problem for record in report.records}) == (
        True,
        {"The cleanup was interrupted."},
    )


async def test_forbidden_deal_is_reported_with_a_remedy(account):
    account.fake.can_access_deals = False

    report = await verify(account, rules=[SALES_RULE])

    hint = account.block.bind_adapter(account.context).build_sales_adapter().deal_permission_hint
    assert hint in get_details(report, "failed")["deal"]
    assert "task" in get_details(report, "held")


async def test_deal_that_is_not_listed_fails_and_is_deleted(account):
    account.fake.is_deal_list_stale = True

    report = await verify(account, rules=[SALES_RULE])

    assert "was not found within 0 s" in get_details(report, "failed")["deal"]
    assert account.fake.list_deals() == []


async def test_opportunity_is_skipped_if_no_contact_can_be_created(salesforce):
    enable_related_records(salesforce).fake.forbidden_resources.add("Contact")

    report = await verify(salesforce, rules=[SALES_RULE.model_copy(update={"task": None})])

    assert "No Opportunity was created" in get_details(report, "skipped")["deal"]
    assert "task" in get_details(report, "held")
    assert "Account" not in [record.type for record in report.records]


async def test_each_sources_campaign_is_verified(salesforce):
    campaign_id = enable_related_records(salesforce).fake.add_record("Campaign", Name="Fair")

    report = await verify(salesforce, source_mappings={"fair": {"campaign": campaign_id}, "form": {"campaign": ""}})

    assert get_details(report, "failed") == {}
    assert [record.type for record in report.records].count("campaign member") == 2
