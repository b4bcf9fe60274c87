"""Time the migration of a full ledger from release 0.1.0."""

import asyncio
import shutil
import signal
import tempfile
import time
from pathlib import Path

import cyclopts

from bench.queries import PASSWORD, retry_until_available, run_process
from leadgate.database.connection import Database
from leadgate.database.migrate import migrate_database
from leadgate_cli.stack.postgres import EmbeddedPostgres
from tests.support.paths import REPOSITORY_ROOT, SAMPLES_DIRECTORY

RELEASE_0_1_DUMP = (REPOSITORY_ROOT / "tests/upgrade/release_0_1.sql").read_text()
TYPEFORM_BODY = (SAMPLES_DIRECTORY / "typeform.json").read_text()
# Delivered events, two for each person, half to `local` and half to a CRM. A tenth are Typeform's.
_SEED_STATEMENTS = [
    """CREATE TEMPORARY TABLE generated_rows AS
       SELECT gen_random_uuid() AS id, n, 'p' || n / 2 || '@example.com' AS email,
           CASE WHEN mod(n, 10) = 0 THEN 'survey' ELSE 'form' END AS source,
           CASE WHEN mod(n / 2, 2) = 0 THEN 'local' ELSE 'crm' END AS destination,
           now() - (%(events)s - n) * interval '2 seconds' AS at
       FROM generate_series(1, %(events)s) AS n""",
    """INSERT INTO events (id, source, key, key_text, key_is_opaque, fingerprint, email, status,
           received_at, finished_at, first_delivered_at, attempts, destination, record_id, due_at)
       SELECT id, source, sha256(convert_to('e' || n, 'UTF8')), 'e' || n, source = 'survey',
           sha256(uuid_send(id)), email, 'delivered', at, at, at, 1, destination, n / 2, NULL
       FROM generated_rows""",
    """INSERT INTO payloads (event_id, body, content_type, lead)
       SELECT id, convert_to(CASE source WHEN 'survey' THEN jsonb_set(
                   %(typeform)s::jsonb || jsonb_build_object('event_id', 'e' || n),
                   '{form_response,token}', to_jsonb('t' || n))::text ELSE lead::text END, 'UTF8'),
           'application/json', lead
       FROM generated_rows, json_build_object('email', email, 'first_name', 'Zoë', 'last_name', 'L' || n / 2,
           'phone', '+1202' || 2000000 + n / 2, 'company', 'Company ' || mod(n, 5000),
           'consent', mod(n, 3) > 0, 'utm_campaign', 'c' || mod(n, 40),
           'answers', json_build_object('Size', n)) AS lead""",
    """INSERT INTO attempts (event_id, number, finished_at, destination, outcome)
       SELECT id, 1, at, destination, 'success' FROM generated_rows""",
    """INSERT INTO contacts (email, first_name, answers, stamps)
       SELECT DISTINCT email, 'Zoë', '{}'::jsonb, '{}'::jsonb
       FROM generated_rows WHERE destination = 'local'""",
    """INSERT INTO crm_writes (email, destination, record_id, stamps, revision)
       SELECT DISTINCT email, 'crm', n / 2, '{}'::jsonb, 1 FROM generated_rows WHERE destination = 'crm'""",
    "VACUUM ANALYZE",
    "CHECKPOINT",
]


async def seed_legacy_ledger(db: Database, event_count: int) -> None:
    async with db.open_dedicated_connection() as connection:
        await connection.execute(RELEASE_0_1_DUMP)
        for statement in _SEED_STATEMENTS:
            await connection.execute(statement, {"events": event_count, "typeform": TYPEFORM_BODY})


def main(*, events: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as directory:
        server = EmbeddedPostgres(Path(directory), PASSWORD)
        server.initialize()
        url = server.build_url("postgres")
        try:
            with run_process(server.command, signal.SIGQUIT, **server.process_options):
                retry_until_available(lambda: asyncio.run(seed_legacy_ledger(Database(url), events)))
                start = time.monotonic()
                asyncio.run(migrate_database(Database(url)))
                print(f"{events:,} events migrated in {time.monotonic() - start:.0f} s.")
        finally:
            shutil.rmtree(server.socket_dir)


if __name__ == "__main__":
    cyclopts.run(main)
