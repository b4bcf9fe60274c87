"""The migrations of a full ledger take linear time."""

import pytest

from bench.upgrade import seed_legacy_ledger
from leadgate.database.migrate import migrate_database
from leadgate.database.single_transaction import open_single_transaction

EVENT_COUNT = 2000


@pytest.mark.new_database
async def test_no_migration_scans_a_table_for_each_row(db):
    await db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    await seed_legacy_ledger(db, EVENT_COUNT)

    async with open_single_transaction(db) as transaction:
        await migrate_database(transaction)
        scanned_counts = dict(
            await transaction.fetch_rows("SELECT relname, seq_tup_read FROM pg_stat_xact_user_tables")
        )

    assert scanned_counts["events"] >= EVENT_COUNT
    assert {name: count for name, count in scanned_counts.items() if count > 100 * EVENT_COUNT} == {}
