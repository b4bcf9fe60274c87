"""No edit in Prefect's UI loses a setting of a saved block."""

import asyncio
import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect
from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from blocks.http.block import HttpEndpoint
from blocks.hubspot.block import HubSpot
from blocks.registry import DESTINATION_LOADERS
from flows.prefect_compat.blocks import BLOCK_TYPES
from flows.saved_blocks import fetch_saved_destination, register_block_types
from leadgate.config.loader import parse_config
from leadgate.domain.errors import ConfigError
from tests.support.prefect_ui import open_authenticated_page, select_menu_item

OLD_SCHEMAS = json.loads(Path(__file__).with_name("block_schemas_0.1.0.json").read_text())
HTTP_SETTINGS = {
    "url": "http://127.0.0.1/first",
    "headers": {"Authorization": "Bearer marker-header"},
    "secret": "whsec_" + "k" * 32,
    "rate_limit": "5/s",
    "timeout": 7,
    "redrive": False,
}
HUBSPOT_SETTINGS = {
    "token": "marker-token",
    "base_url": "http://127.0.0.1/hubspot",
    "mapping": {"budget": "Budget?", "phone": {"write": "if-empty"}},
    "timeout": 7,
}


class BlockPages:
    """A page object for Prefect's block pages. It does not reload between actions."""

    def __init__(self, stack, page):
        self._stack, self._page = stack, page
        self.name = uuid.uuid4().hex

    def create_block(self, slug, settings):
        self._page.goto(f"{self._stack.prefect_url}/blocks/catalog/{slug}/create")
        self._page.get_by_label("Name", exact=True).fill(self.name)
        self._submit_form(settings)

    def open_block(self, document_id):
        self._page.goto(f"{self._stack.prefect_url}/blocks/block/{document_id}")

    def edit_block(self, **settings):
        select_menu_item(self._page, "Edit")
        self._submit_form(settings)

    def _submit_form(self, settings):
        page = self._page
        for key, value in settings.items():
            title = key.replace("_", " ").title()
            label = page.locator("label").filter(has_text=re.compile(rf"^{title}( \(|$)"))
            field = page.locator(f'[id="{label.get_attribute("for")}"]')
            if isinstance(value, bool):
                field.click()
                page.get_by_role("option", name=json.dumps(value)).click()
            else:
                field = field.locator(".cm-content") if key in ("mapping", "body") else field
                field.fill(value if isinstance(value, str) else json.dumps(value))
        page.locator("form button[type=submit]").last.click()
        expect(page).to_have_url(re.compile("/blocks/block/[^/]+$"), timeout=30_000)

    def load_settings(self, kind):
        """Return the block's settings as a worker loads them."""
        config = parse_config(f'[destinations.a]\nblock = "{kind}/{self.name}"', Path("a.toml"))
        return dict(self.run_with_prefect(lambda: fetch_saved_destination(config, "a")))

    def run_with_prefect(self, operation):
        def run_operation():
            api_settings = {
                PREFECT_API_URL: f"{self._stack.prefect_url}/api",
                PREFECT_API_AUTH_STRING: f"admin:{self._stack.password}",
            }
            with temporary_settings(api_settings):
                return asyncio.run(operation())

        # Playwright occupies this thread's event loop.
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(run_operation).result(120)

    def fetch_masked_document(self, slug):
        path = f"/block_types/slug/{slug}/block_documents/name/{self.name}"
        return self._stack.prefect.get(path).raise_for_status().json()


@pytest.fixture(scope="module")
def page(stack):
    with open_authenticated_page(stack, "/blocks") as authenticated_page:
        yield authenticated_page


@pytest.fixture
def block_pages(stack, page):
    return BlockPages(stack, page)


def test_editing_an_http_block_preserves_its_other_settings(block_pages):
    settings = HTTP_SETTINGS | {"body": {"to": "{{ email }}"}, "form": True}
    block_pages.create_block("leadgate-http", settings)

    block_pages.edit_block(url="http://127.0.0.1/second")

    settings["url"] = "http://127.0.0.1/second"
    assert block_pages.load_settings("http") == dict(HttpEndpoint(**settings))
    assert "marker" not in json.dumps(block_pages.fetch_masked_document("leadgate-http"))

    block_pages.edit_block(headers="Authorization: Bearer marker-header")

    with pytest.raises(ConfigError, match="headers: write a table, as JSON") as caught:
        block_pages.load_settings("http")
    assert "marker" not in str(caught.value)

    block_pages.edit_block(headers={"A": "b"})

    assert block_pages.load_settings("http") == dict(HttpEndpoint(**settings | {"headers": {"A": "b"}}))


def test_a_hubspot_block_keeps_its_mapping_and_its_host(block_pages):
    block_pages.create_block("hubspot", HUBSPOT_SETTINGS)

    block_pages.edit_block(token="another")

    assert block_pages.load_settings("hubspot") == dict(HubSpot(**HUBSPOT_SETTINGS | {"token": "another"}))


def test_a_block_saved_from_python_can_be_edited_too(block_pages):
    block_pages.open_block(
        block_pages.run_with_prefect(lambda: BLOCK_TYPES["http"](**HTTP_SETTINGS).asave(block_pages.name))
    )

    block_pages.edit_block(timeout=8)

    assert block_pages.load_settings("http") == dict(HttpEndpoint(**HTTP_SETTINGS | {"timeout": 8}))
    assert "marker" not in json.dumps(block_pages.fetch_masked_document("leadgate-http"))


@pytest.mark.parametrize(("kind", "settings"), [("http", HTTP_SETTINGS), ("hubspot", HUBSPOT_SETTINGS)])
def test_a_0_1_0_block_keeps_all_settings_when_loaded_and_edited(stack, block_pages, kind, settings):
    model = DESTINATION_LOADERS[kind]()
    slug = BLOCK_TYPES[kind].get_block_type_slug()

    def create_resource(path, **body):
        return stack.prefect.post(path, json=body).raise_for_status().json()["id"]

    async def upgrade_block_types():
        async with get_client() as client:
            await register_block_types(client)

    type_id = stack.prefect.get(f"/block_types/slug/{slug}").json()["id"]
    schema_id = create_resource("/block_schemas/", block_type_id=type_id, fields=OLD_SCHEMAS[slug])
    try:
        ids = {"block_type_id": type_id, "block_schema_id": schema_id}
        document_id = create_resource("/block_documents/", name=block_pages.name, data=settings, **ids)
        assert block_pages.load_settings(kind) == dict(model(**settings))
        block_pages.run_with_prefect(upgrade_block_types)
    finally:
        # New blocks use the newest schema, so delete this one.
        stack.prefect.delete(f"/block_schemas/{schema_id}")
    block_pages.open_block(document_id)

    block_pages.edit_block(timeout=8)

    assert block_pages.load_settings(kind) == dict(model(**settings | {"timeout": 8}))
    assert "marker" not in json.dumps(block_pages.fetch_masked_document(slug))
