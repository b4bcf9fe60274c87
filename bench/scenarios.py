"""Measurements that have no peer."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from bench.common import (
    SOURCE_CONFIG,
    WEBHOOK_SECRET,
    BenchmarkMetrics,
    build_http_destination_config,
    build_signed_requests,
    poll_until,
    run_leadgate,
    wait_for_flow_runs,
)
from bench.seed import seed_ledger
from bench.wire import StubCrmServer, build_raw_request, send_requests
from leadgate.config.loader import load_config
from leadgate.database.connection import Database
from leadgate.ingestion.store import INSERT_EVENTS_SQL
from leadgate.queue import claims
from leadgate.queue.backlogs import QueueKey
from leadgate.queue.tables import FRESH_LANE
from leadgate_cli.stack.postgres import ensure_postgres_installed
from tests.support.fake_hubspot import FakeHubSpot
from tests.support.paths import SAMPLES_DIRECTORY
from tests.support.pipeline_harness import build_destination_toml
from tests.support.stack import Stack

_LARGE_LEDGER_EVENT_COUNT = 1_000_000


async def measure_hubspot_delivery(event_count: int) -> BenchmarkMetrics:
    with FakeHubSpot(rate_limit=(100, 10)) as crm:
        with run_leadgate(SOURCE_CONFIG + build_destination_toml("crm", **crm.settings)) as stack:
            load = await send_requests(stack.port, list(build_signed_requests(event_count).values()))
            ended = await poll_until(lambda: len(crm.contacts) >= event_count, interval_seconds=0.1)
        assert sorted(crm.count_emails().values()) == [1] * event_count
        return {"seconds": ended - load.started_at, "calls": len(crm.requests), "429s": crm.throttled_count}


async def measure_unbatched_delivery(event_count: int) -> BenchmarkMetrics:
    """Measure one flow run per lead: in Leadgate's worker, then in Prefect's stock process worker."""
    crm = StubCrmServer()
    with run_leadgate(
        SOURCE_CONFIG + build_http_destination_config(await crm.start()), LEADGATE_BATCHING="false"
    ) as stack:
        burst = build_signed_requests(min(event_count, 300))
        load = await send_requests(stack.port, list(burst.values()))
        warm_rate = len(burst) / (await crm.wait_for_emails(burst) - load.started_at)
        await wait_for_flow_runs(stack)
        with stack.suspend_process("worker"):
            stock_rate = await _measure_prefect_worker_rate(stack, crm, poll_interval_seconds=10)
            fast_poll_rate = await _measure_prefect_worker_rate(stack, crm, poll_interval_seconds=1)
    return {
        "warm worker, leads/s": warm_rate,
        "stock worker, leads/s": stock_rate,
        "stock worker polling each second, leads/s": fast_poll_rate,
    }


async def _measure_prefect_worker_rate(stack: Stack, crm: StubCrmServer, poll_interval_seconds: int) -> float:
    burst = build_signed_requests(16)
    await send_requests(stack.port, list(burst.values()), connection_count=1)
    path = f"/deployments/{stack.fetch_deployment('process-lead')['id']}/create_flow_run"
    for event in stack.execute_sql("SELECT id::text FROM events WHERE status = 'pending'"):
        stack.prefect.post(path, json={"parameters": {"event_id": event.id}}).raise_for_status()
    stack.env["PREFECT_WORKER_QUERY_SECONDS"] = str(poll_interval_seconds)
    prefect = str(Path(sys.executable).with_name("prefect"))
    worker = stack.spawn("worker", "start", "--pool=leadgate", "--limit=4", program=prefect)
    started = await poll_until(stack.find_unfinished_runs, interval_seconds=0.2)
    rate = len(burst) / (await crm.wait_for_emails(burst) - started)
    await poll_until(lambda: not stack.find_unfinished_runs())
    worker.kill()
    return rate


async def measure_intake_by_body_type(event_count: int) -> BenchmarkMetrics:
    """Measure the intake's throughput, with the worker suspended."""
    vendors = "".join(
        f'[sources.{kind}]\ntype = "{kind}"\nsecret = "{WEBHOOK_SECRET}"\n' for kind in ("typeform", "jotform", "meta")
    )
    meta = 'verify_token = "unused"\naccess_token = "unused"\ngraph_url = "http://127.0.0.1:9"\n'
    with run_leadgate(SOURCE_CONFIG + vendors + meta) as stack, stack.suspend_process("worker"):
        sources = load_config(stack.directory / "leadgate.toml").sources

        def build_signed_request(source_type: str, body: bytes, content_type: str = "application/json") -> bytes:
            request = sources[source_type].build_signed_request(body, content_type)
            token = f"?token={request.query['token']}" if request.query else ""
            return build_raw_request(f"/v1/hooks/{source_type}{token}", request.body, request.headers)

        def build_meta_batch(batch_index: int) -> bytes:
            ids = range(batch_index * 1000 + 10**15, batch_index * 1000 + 10**15 + 1000)
            changes = [{"field": "leadgen", "value": {"leadgen_id": str(i), "form_id": "7"}} for i in ids]
            return json.dumps({"object": "page", "entry": [{"id": "1", "changes": changes}]}).encode()

        typeform, jotform = (
            (SAMPLES_DIRECTORY / "typeform.json").read_bytes(),
            (SAMPLES_DIRECTORY / "jotform.txt").read_bytes(),
        )
        multipart = f"multipart/form-data; boundary={jotform.splitlines()[0][2:].decode()}"
        small = list(build_signed_requests(3 * event_count).values())
        loads = {
            "small JSON": small,
            "4 KB Typeform": [
                build_signed_request("typeform", typeform.replace(b"k3v9x1m7q5", b"%010d" % n))
                for n in range(event_count)
            ],
            "Jotform multipart": [
                build_signed_request("jotform", jotform.replace(b"6400000000000000017", b"64%017d" % n), multipart)
                for n in range(event_count)
            ],
            "repeats of one event": small[:1] * event_count,
        }
        metrics = {
            f"{name}/s": (await send_requests(stack.port, load)).requests_per_second for name, load in loads.items()
        }
        batches = await send_requests(
            stack.port, [build_signed_request("meta", build_meta_batch(n)) for n in range(10)], 1
        )
        metrics["1,000-lead Meta batch, ms"] = 1000 / batches.requests_per_second
        assert stack.execute_sql("SELECT count(*) AS n FROM events")[0].n == 5 * event_count + 10_000
        assert stack.execute_sql("SELECT count(*) AS n FROM repeats")[0].n == event_count
        metrics["pgbench inserts/s"] = _measure_pgbench_rate(stack)
    return metrics | {"share of pgbench": metrics["small JSON/s"] / metrics["pgbench inserts/s"]}


def _measure_pgbench_rate(stack: Stack) -> float:
    """Run the intake's INSERT in pgbench: prepared, one event per commit, 64 clients."""
    values = dict.fromkeys(("id", "key", "fingerprint"), "uuid_send(uuidv7())")
    values |= dict.fromkeys(("source", "key_text", "email", "content_type"), "'pgbench'")
    values |= {"opaque": "true", "window": "0", "original": "''", "body": "repeat('x', 180)"}
    values |= {"phone": "''", "origin": "'pushed'", "submitted": "0", "dry_run": "false", "match_hash": "''"}
    statement = re.sub(r"%\((\w+)\)b", lambda name: f"ARRAY[{values[name[1]]}]", INSERT_EVENTS_SQL)
    script = stack.directory / "insert.sql"
    script.write_text(re.sub(r"%\(\w+\)s", "''", statement))
    options = ["--no-vacuum", "--client=64", "--jobs=2", "--time=5", "--protocol=prepared"]
    command = [ensure_postgres_installed() / "pgbench", *options, f"--file={script}", stack.database_url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", report)[0])


async def _measure_intake_and_claim_rates(stack: Stack, event_count: int) -> tuple[float, float]:
    load = await send_requests(stack.port, list(build_signed_requests(event_count).values()))
    async with Database(stack.database_url) as db:
        started = time.monotonic()
        while await claims.claim_events(db, QueueKey("bench", FRESH_LANE), 500):
            pass
        claim_rate = event_count / (time.monotonic() - started)
        await db.execute("DELETE FROM events WHERE source = 'bench'; DELETE FROM claims")
    stack.execute_sql("VACUUM ANALYZE")
    stack.execute_sql("CHECKPOINT")
    return load.requests_per_second, claim_rate


async def measure_large_ledger(event_count: int) -> BenchmarkMetrics:
    with run_leadgate(SOURCE_CONFIG) as empty_stack, run_leadgate(SOURCE_CONFIG) as stack:
        with empty_stack.suspend_process("worker"), stack.suspend_process("worker"):
            async with Database(stack.database_url) as db:
                await seed_ledger(db, _LARGE_LEDGER_EVENT_COUNT, days=60)
            # Interleaved, so that a change in machine speed affects both. The first pair is a warm-up.
            pairs = [
                [await _measure_intake_and_claim_rates(target, 2 * event_count) for target in (empty_stack, stack)]
                for _ in range(6)
            ][1:]
        metrics = {
            "intake, share of empty": median(full[0] / empty[0] for empty, full in pairs),
            "claiming, share of empty": median(full[1] / empty[1] for empty, full in pairs),
        }
        # The baseline for the purge, which also has a running worker.
        empty_rate = (
            await send_requests(empty_stack.port, list(build_signed_requests(3 * event_count).values()))
        ).requests_per_second
        empty_stack.stop()

        started = await _start_purge(stack)
        load = await send_requests(stack.port, list(build_signed_requests(3 * event_count).values()))
        assert not _has_purge_finished(stack), "the purge ended before the load did"
        metrics["intake during the purge, share of empty"] = load.requests_per_second / empty_rate
        metrics["slowest answer during the purge, ms"] = max(load.latencies) * 1000
        metrics["purge, seconds"] = await poll_until(lambda: _has_purge_finished(stack)) - started
        metrics["purged"] = _fetch_purged_count(stack)
    return metrics


async def _start_purge(stack: Stack) -> float:
    path = f"/deployments/{stack.fetch_deployment('purge')['id']}/create_flow_run"
    stack.prefect.post(path, json={"name": "bench-purge"}).raise_for_status()
    return await poll_until(lambda: stack.find_flow_runs("bench-purge")[0]["start_time"], interval_seconds=0.1)


def _has_purge_finished(stack: Stack) -> bool:
    return bool(stack.find_flow_runs("bench-purge")[0]["end_time"])


def _fetch_purged_count(stack: Stack) -> int:
    return int(stack.wait_for_flow_run("bench-purge", "COMPLETED")["state"]["message"].split()[1])


async def measure_purge(event_count: int) -> BenchmarkMetrics:
    """Measure the purge of `event_count` events and their flow runs."""
    with run_leadgate(SOURCE_CONFIG) as stack:
        await send_requests(stack.port, list(build_signed_requests(event_count).values()))
        await wait_for_flow_runs(stack)
        await poll_until(lambda: not stack.execute_sql("SELECT FROM events WHERE flow_run_id IS NULL LIMIT 1"))
        stack.execute_sql(
            """UPDATE events SET received_at = received_at - interval '31 days',
                   finished_at = finished_at - interval '31 days'"""
        )
        await _start_purge(stack)
        await poll_until(lambda: _has_purge_finished(stack))
        assert _fetch_purged_count(stack) == event_count
        assert not stack.find_flow_runs("bench ")
        return {"events purged/s": event_count / stack.find_flow_runs("bench-purge")[0]["total_run_time"]}


async def measure_prefect_storage(event_count: int) -> BenchmarkMetrics:
    """Measure a flow run's size in Prefect's database, before and after Prefect's event cleanup."""
    crm, count = StubCrmServer(), min(event_count, 500)
    with run_leadgate(
        SOURCE_CONFIG + build_http_destination_config(await crm.start()), LEADGATE_BATCHING="false"
    ) as stack:
        empty = _measure_prefect_database_kb(stack)
        await send_requests(stack.port, list(build_signed_requests(count).values()))
        await wait_for_flow_runs(stack)
        # Four per run: the flow's and its three tasks'. Task events are stored later.
        completion_query = "SELECT FROM events WHERE event LIKE 'prefect.%-run.Completed'"
        await poll_until(
            lambda: len(stack.execute_sql(completion_query, prefect=True)) >= 4 * count, timeout_seconds=300
        )
        sizes = [(_measure_prefect_database_kb(stack) - empty) / count]
        for hours, expired in ((13, "prefect.task-run.%"), (7 * 24, "prefect.flow-run.%")):
            await _expire_prefect_events(stack, hours, expired)
            sizes.append((_measure_prefect_database_kb(stack) - empty) / count)
    new, after_12_hours, after_week = sizes
    return {
        "KB for each full run, new": new,
        "KB after 12 hours": after_12_hours,
        "KB after a week": after_week,
        "KB, mean of 30 days of runs": (0.5 * new + 6.5 * after_12_hours + 23 * after_week) / 30,
    }


async def _expire_prefect_events(stack: Stack, hours: int, event_name_pattern: str) -> None:
    for table in ("events", "event_resources"):
        backdate_statement = f"UPDATE {table} SET occurred = occurred - make_interval(hours => %s)"
        stack.execute_sql(backdate_statement, [hours], prefect=True)
    # The server cleans up each hour, and when it starts.
    stack.get_process("prefect").terminate()
    remaining_query = "SELECT FROM events WHERE event LIKE %s LIMIT 1"
    await poll_until(
        lambda: not stack.execute_sql(remaining_query, [event_name_pattern], prefect=True), timeout_seconds=120
    )


def _measure_prefect_database_kb(stack: Stack) -> float:
    """Return the size of tables and indexes, excluding reusable free space."""
    stack.execute_sql("VACUUM FULL", prefect=True)
    size = "SELECT sum(pg_total_relation_size(relid))::float8 AS bytes FROM pg_stat_user_tables"
    return float(stack.execute_sql(size, prefect=True)[0].bytes) / 1000
