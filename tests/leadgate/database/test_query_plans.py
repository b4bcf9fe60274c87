"""The plans that sessions cache while the ledger is small do not make a later burst quadratic."""

import json
from collections import Counter
from itertools import count, islice

import pytest

from leadgate.database.connection import Database
from tests.support.fake_hubspot import FakeHubSpot
from tests.support.pipeline_harness import PipelineHarness, build_destination_toml, build_form_source_toml

BURST_SIZE = 300


async def test_default_pool_allows_sequential_scans(db):
    assert await db.fetch_rows("SHOW enable_seqscan") == [("on",)]


def count_visited_rows(node):
    row_count = sum(value for key, value in node.items() if key == "Actual Rows" or key.startswith("Rows Removed"))
    return row_count * node["Actual Loops"] + sum(map(count_visited_rows, node.get("Plans", ())))


async def track_visited_rows(pool, row_counts):
    """Add the rows that each statement of `pool` visits to `row_counts`, by query text. `pool` has one connection."""

    def record_plan(notice):
        explanation = json.loads(notice.message_primary.partition("plan:")[2])
        row_counts[explanation["Query Text"]] += count_visited_rows(explanation["Plan"])

    async with pool.transaction() as connection:
        await connection.execute(
            """LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_level = notice;
               SET auto_explain.log_analyze = on; SET auto_explain.log_timing = off; SET auto_explain.log_format = json;
               SET auto_explain.log_nested_statements = on; SET auto_explain.log_parameter_max_length = 0"""
        )
        connection.add_notice_handler(record_plan)


@pytest.mark.new_database
@pytest.mark.parametrize("is_analyzed", [False, True])
async def test_burst_after_idle_period_visits_few_rows_per_lead(harness, database_url, tmp_path, is_analyzed):
    indexes = count()

    async def deliver_leads(lead_count):
        await worker.receive_events(
            [
                {"email": f"lead{index}@example.com", "phone": f"+1202555{index:04}", "message": "Hi"}
                for index in islice(indexes, lead_count)
            ]
        )
        await worker.run_until_idle()

    for (table,) in await harness.db.fetch_rows("SELECT relname FROM pg_stat_user_tables"):
        await harness.db.execute(t"ALTER TABLE {table:i} SET (autovacuum_enabled = off)")
    row_counts = Counter()
    with FakeHubSpot() as crm:
        async with Database(database_url, size=1) as worker_db:
            worker = PipelineHarness(worker_db, harness.client, tmp_path / "leadgate.toml")
            crm_table = build_destination_toml("crm", rate_limit="5000/s", **crm.settings)
            worker.configure(build_form_source_toml(["local", "crm"]) + crm_table)
            await deliver_leads(9)
            if is_analyzed:
                await harness.db.execute("VACUUM ANALYZE")
            # The worst case: the session keeps every plan that it makes for these tiny tables.
            await worker_db.without_seqscan.execute("SET plan_cache_mode = force_generic_plan")
            for _ in range(3):
                await deliver_leads(1)
            for pool in (worker_db, worker_db.without_seqscan):
                await track_visited_rows(pool, row_counts)
            await deliver_leads(BURST_SIZE)

    assert await harness.fetch_delivery_totals("crm") == {"delivered": 12 + BURST_SIZE}
    assert max(row_counts.values()) > BURST_SIZE
    assert {query: row_count for query, row_count in row_counts.items() if row_count > 100 * BURST_SIZE} == {}
