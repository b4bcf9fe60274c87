"""Time the console and the commands on a large ledger: `python -m bench.queries`."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts
import httpx
import psutil
import psycopg

from bench.common import create_temp_directory
from bench.lists import write_import_file
from bench.seed import FREQUENT_PERSON_EMAIL, SEED_CONFIG, seed_ledger
from bench.stopwatch import LEADGATE_COMMAND, OperationTimer
from blocks.crm.block import format_account_id
from leadgate.database.connection import Database
from leadgate.database.migrate import migrate_database
from leadgate.domain.errors import LedgerUnavailableError
from leadgate.search.events import fetch_event_page
from leadgate.search.filters import EventFilter, SearchTerms
from leadgate_cli.stack.postgres import EmbeddedPostgres
from tests.support.fake_hubspot import FakeHubSpot
from tests.support.fake_senders import FakeTypeform
from tests.support.pipeline_harness import build_destination_toml

PAGE_BUDGET_SECONDS, COMMAND_BUDGET_SECONDS = 0.3, 1.0
PASSWORD = "bench"
# Excludes rate-limit delays from the timings.
HIGH_RATE_LIMIT = "5000/s"

PAGE_PATHS = """
/
/?span=7d
/?span=30d
/metrics
/failures
/contacts
/events
/events?before={id}
/events?status=delivered
/events?status=failed
/events?status=waiting
/events?status=processing
/events?status=ignored
/events?status=quarantined&source=checkout
/events?source=checkout
/events?source=events
/events?source=leads&status=delivered&until=20d
/events?error=industry
/events?error=no-such-error
/events?q={email}
/events?q={key}
/events?q=bjorn
/events?q=Elise+Ramine
/events?q=company+4711
/events?q=(202)+212-3456
/events?q=example.com
/events?q=nobody
/events?q=bjorn&status=failed
/events?q=1+(202)+212-3456+x23
/events?q=8+(912)+345-67-89
/events?q=Elise+202+212+3456
/events?q=山田太郎
/events?q=Acme+(UK)+Ltd
/events?q=uk
/events?since=last+week&until=last+week
/events?since=21d&until=20d&received=true
/events?counted=true&until=20d
/events?new_people=true&counted_as=source=checkout
/events?counted_as=utm_campaign=Campaign-39
/events?counted_as=utm_campaign=(none)
/events?counted_as=utm_campaign=(other)&status=delivered
/events?counted_as=owner=(none)&status=failed
/events?destination=local
/events?destination=crm&status=failed
/events?destination=crm&status=waiting
/events/{id}
/contacts?q=bjorn
/contacts?q=ramine
/contacts?source=checkout
/contacts?source=events
/contacts/{person}
/reports
/reports?by=utm_campaign
/reports?by=day&since=14d
/erase?email={email}
/events?q={frequent}
/events?q=words
/events?q={recent}&until=10d
/events?error=502
/events/{large}
/contacts?q={frequent}
/contacts?q={recent}&until=10d
/contacts/{frequent_id}
/import
/forms
/audit
/users
"""
COMMANDS = """
leadgate status
leadgate status --json
leadgate events
leadgate events --status failed --source lead-ads --since 7d
leadgate events --error no-such-error
leadgate events --search ramine
leadgate contacts
leadgate contacts --since 1h
leadgate show {id}
leadgate trace {email}
leadgate report --by utm_campaign
leadgate replay --dry-run
leadgate release --dry-run
leadgate discard --dry-run --error industry
leadgate forms
leadgate audit
leadgate users list
leadgate pause crm
leadgate resume crm
leadgate erase {email} --dry-run
"""
# These scale with the rows that they read, or import Prefect. Each runs once.
LARGE_READ_OPERATIONS = """
leadgate trace {frequent}
leadgate erase {frequent} --dry-run
/erase?email={frequent}
leadgate events --limit 2000
leadgate events --csv --since 3d
leadgate events --json --since 3d
leadgate events --csv --answers --search {frequent}
leadgate contacts --csv --since 3d
/events.csv?since=3d
/contacts.csv?since=3d
leadgate replay --force --dry-run
leadgate replay --force --dry-run --destination crm
leadgate preview leads
leadgate preview leads --since 3d
"""
WRITE_OPERATIONS = """
leadgate correct {rejected} --email pat@example.com
POST /events/{also_rejected}/correct email=sam@example.com
POST /repairs/resend id={id}
POST /destinations/pause name=crm
POST /destinations/resume name=crm
POST /repairs/release status=quarantined&since=15d
leadgate release --yes
POST /repairs/discard status=rejected&since=15d
leadgate replay --yes
leadgate discard --yes --status waiting
leadgate erase {email} --yes
POST /erase email={frequent}
"""


@contextmanager
def run_process(command: list[str], stop_signal: signal.Signals, **options: Any) -> Iterator[int]:
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process.pid
        finally:
            process.send_signal(stop_signal)


def retry_until_available(operation: Callable[[], object]) -> None:
    for _ in range(200):
        try:
            operation()
            return
        except LedgerUnavailableError, httpx.TransportError:
            time.sleep(0.1)
    operation()


@contextmanager
def create_temp_ledger(config: str = "") -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield the directory and the command environment of an empty ledger without a worker."""
    with create_temp_directory() as directory:
        (directory / "leadgate.toml").write_text(config)
        # A subdirectory, because `backup` would try to start a server found in the data directory.
        (directory / "server").mkdir()
        server = EmbeddedPostgres(directory / "server", PASSWORD)
        server.initialize()
        url = server.build_url("postgres")
        env = os.environ | {
            "LEADGATE_DATA_DIR": str(directory),
            "LEADGATE_CONFIG": str(directory / "leadgate.toml"),
            "LEADGATE_DATABASE_URL": url,
            "LEADGATE_ADMIN_PASSWORD": PASSWORD,
        }
        try:
            with run_process(server.command, signal.SIGQUIT, **server.process_options):
                retry_until_available(lambda: asyncio.run(migrate_database(Database(url))))
                yield directory, env
        finally:
            shutil.rmtree(server.socket_dir)


async def seed_and_build_placeholders(url: str, event_count: int) -> dict[str, object]:
    """Seed the ledger, and return the values of the placeholders in the operation lists."""
    async with Database(url) as db:
        await seed_ledger(db, event_count, days=30, include_outliers=True)
        [event] = await fetch_event_page(db, EventFilter(search=SearchTerms(f"seed-{event_count // 2 + 6}")), 1)
        [large_event] = await fetch_event_page(
            db, EventFilter((), ["delivered"], search=SearchTerms(email=FREQUENT_PERSON_EMAIL)), 1
        )
        rejected, also_rejected = await fetch_event_page(db, EventFilter(statuses=["rejected"]), 2)
    return {
        "id": event.id,
        "email": event.email,
        "key": event.key,
        "person": event.person_id,
        "large": large_event.id,
        # An email prefix that matches up to 1,000 of the latest people.
        "recent": f"person{event_count * 7 // 10 - 1}"[:-3],
        "frequent": FREQUENT_PERSON_EMAIL,
        "frequent_id": large_event.person_id,
        "rejected": rejected.id,
        "also_rejected": also_rejected.id,
    }


@contextmanager
def run_console(env: dict[str, str]) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, auth = f"http://127.0.0.1:{port}", ("admin", PASSWORD)
    with (
        run_process([*LEADGATE_COMMAND, "console", f"--port={port}"], signal.SIGTERM, env=env) as pid,
        httpx.Client(base_url=url, auth=auth, timeout=300, follow_redirects=True) as client,
    ):
        retry_until_available(partial(client.get, "/healthz"))
        yield client, psutil.Process(pid)


def measure_imports(timer: OperationTimer, work_directory: Path, row_count: int) -> None:
    for kind in ("csv", "xlsx"):
        for name, count, questions in (("narrow", row_count, 0), ("wide", row_count // 10, 80)):
            path = write_import_file(work_directory / f"{count}-{name}.{kind}", count, questions)
            timer.measure_operation(f"leadgate import {path.name} --yes")
        path = write_import_file(work_directory / f"{row_count}-uploaded.{kind}", row_count)
        timer.measure_operation(f"Upload and confirm {path.name}", partial(timer.upload_and_confirm, path))


def measure_vendor_commands(timer: OperationTimer, work_directory: Path, submission_count: int) -> None:
    """Time `check`, `pull` and `reconcile`. The fake CRM has 99% of the last day's people."""
    with FakeTypeform() as sender, FakeHubSpot() as crm:
        for n in range(submission_count):
            sender.add_submission(f"pulled{n}@example.com", at=datetime.now(UTC) - timedelta(seconds=n))
        with psycopg.connect(timer.env["LEADGATE_DATABASE_URL"]) as connection:
            links = connection.execute(
                """UPDATE crm_links SET account = %s WHERE person_id IN (
                       SELECT person_id FROM events WHERE received_at > now() - interval '1 day')
                   RETURNING record_id""",
                [format_account_id("hubspot", crm.portal_id, crm.url, "hubapi.com")],
            ).fetchall()
        crm.contacts = {id_: {} for n, (id_,) in enumerate(links) if n % 100}
        sender_table = sender.build_source_toml(pull=f'rate_limit = "{HIGH_RATE_LIMIT}"')
        crm_table = build_destination_toml("crm", rate_limit=HIGH_RATE_LIMIT, **crm.settings)
        sources = SEED_CONFIG.partition("[destinations.crm]")[0]
        (work_directory / "leadgate.toml").write_text(f"{sources}{sender_table}\n{crm_table}")
        print(f"The sender has {submission_count:,} submissions, and the CRM {len(links):,} people.")
        timer.measure_operation("leadgate check")
        timer.measure_operation("leadgate pull demo --since 1d --dry-run")
        timer.measure_operation("leadgate pull demo --since 1d")
        timer.measure_operation("leadgate reconcile crm --since 1d --repair --yes")


def main(*, events: int = 1_000_000, runs: int = 3, backup: bool = False) -> int:
    """Seed a temporary PostgreSQL server, and exit with 1 if anything is over its budget.

    Args:
        events: At least 1,000. An imported list and a pull have a hundredth as many rows.
        runs: For each page and each quick command.
        backup: Time a backup and a restore too.
    """
    with create_temp_ledger(SEED_CONFIG) as (directory, env):
        print(f"Seeding {events:,} events.", flush=True)
        placeholders = asyncio.run(seed_and_build_placeholders(env["LEADGATE_DATABASE_URL"], events))
        print(f"{'median ms':>9} {'worst ms':>9}")
        with run_console(env) as (client, process):
            timer = OperationTimer(directory, env, client, placeholders)
            timer.measure_operations(PAGE_PATHS, runs, PAGE_BUDGET_SECONDS)
            print(f"The console holds {process.memory_info().rss / 2**20:.0f} MiB.")
            timer.measure_operations(COMMANDS, runs, COMMAND_BUDGET_SECONDS)
            timer.measure_operations(LARGE_READ_OPERATIONS + WRITE_OPERATIONS)
            measure_imports(timer, directory, events // 100)
        measure_vendor_commands(timer, directory, events // 100)
        if backup:
            timer.measure_operations("leadgate backup ledger.dump\nleadgate restore ledger.dump --yes")
    return 1 if timer.is_over_budget else 0


if __name__ == "__main__":
    cyclopts.run(main)
