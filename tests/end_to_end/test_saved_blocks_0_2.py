"""A block that release 0.2.0 saved in Prefect loads with all its settings."""

import json
from pathlib import Path

import pytest
from prefect.client.orchestration import get_client

from blocks.registry import DESTINATION_LOADERS
from flows.saved_blocks import register_block_types
from tests.end_to_end.test_saved_blocks import BlockPages

# For each type: the `settings` that were saved, and the `schema` and `data` that Prefect then held.
SAVED_BLOCKS = json.loads(Path(__file__).with_name("saved_blocks_0.2.0.json").read_text())


async def upgrade_block_types():
    async with get_client() as client:
        await register_block_types(client)


@pytest.mark.parametrize("kind", SAVED_BLOCKS)
def test_block_keeps_its_settings_before_and_after_the_upgrade(stack, kind):
    saved, block_pages = SAVED_BLOCKS[kind], BlockPages(stack, page=None)
    expected = dict(DESTINATION_LOADERS[kind]()(**saved["settings"]))
    type_id = stack.prefect.get(f"/block_types/slug/{saved['slug']}").json()["id"]
    body = {"block_type_id": type_id, "fields": saved["schema"]}
    schema_response = stack.prefect.post("/block_schemas/", json=body).raise_for_status()
    schema_id = schema_response.json()["id"]
    try:
        body = {"name": block_pages.name, "data": saved["data"], "block_type_id": type_id, "block_schema_id": schema_id}
        stack.prefect.post("/block_documents/", json=body).raise_for_status()
        assert block_pages.load_settings(kind) == expected

        block_pages.run_with_prefect(upgrade_block_types)
    finally:
        # New blocks use the newest schema, so delete this one unless it equals the current one.
        if schema_response.status_code == 201:
            stack.prefect.delete(f"/block_schemas/{schema_id}")

    assert block_pages.load_settings(kind) == expected
    assert "marker" not in json.dumps(block_pages.fetch_masked_document(saved["slug"]))
