"""The commands that each run one process or setup step, for production."""

import asyncio
import atexit
import gc
import json
import logging
import os
import resource
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import uvicorn
lazy from prefect.settings import get_current_settings
lazy from starlette.types import ASGIApp

from leadgate.config.reloader import LiveConfig
from leadgate.config.settings import Settings, load_settings
from leadgate.database.connection import Database
from leadgate.database.migrate import ensure_database_exists, migrate_database
from leadgate.domain.errors import ConfigError
from leadgate.users.device_tokens import DEVICE_SECRET_ENV_VARIABLE, load_device_secret
from leadgate_cli.stack import prefect_settings
lazy from api.console.app import create_console_app
lazy from api.intake import create_intake_app
lazy from api.limits import MAX_CONNECTIONS, BoundedHttpProtocol
lazy from blocks.config_validation import validate_config
lazy from flows.worker.deployments import deploy_flows
lazy from flows.worker.loops import run_worker

ReadyFileOption = Annotated[Path | None, Parameter(help="Exists from when Prefect has the deployments until exit.")]


def _configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    for package in ("leadgate", "api", "flows", "blocks"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    # httpx would log each URL, with its tokens and emails, and psycopg each failed connection.
    for library in ("httpx", "psycopg"):
        logging.getLogger(library).setLevel(logging.ERROR)


def _serve_app(create_app: Callable[[Settings, LiveConfig], ASGIApp], host: str, port: int) -> None:
    settings = load_settings()
    _configure_logging()
    app = create_app(settings, asyncio.run(_open_live_config(settings)))
    # The usual limit of 1,024 file descriptors is below MAX_CONNECTIONS.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * MAX_CONNECTIONS)), hard))
    # The threshold keeps its default, since a failed request's traceback holds its body until the next collection.
    gc.freeze()
    uvicorn.run(
        app,
        host=host,
        port=port,
        http=BoundedHttpProtocol,
        ws="none",
        lifespan="on",
        # A URL can hold `?token=` or an email.
        access_log=False,
        log_level="warning",
        server_header=False,
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_graceful_shutdown=10,
    )


async def _open_live_config(settings: Settings) -> LiveConfig:
    async with Database(settings.require_secret("database_url"), size=1) as db:
        return await LiveConfig.open(settings, db, validate_config)


def api(*, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Run the public intake. Any number may run at once."""
    _serve_app(create_intake_app, host, port)


def console(*, host: str = "127.0.0.1", port: int = 8001) -> None:
    """Run the operator's console and /metrics."""
    _serve_app(create_console_app, host, port)


def worker(*, ready_file: ReadyFileOption = None) -> None:
    """Run the flows. Any number may run at once. Prefect's own settings say where Prefect is."""
    if ready_file:
        ready_file.unlink(missing_ok=True)
        atexit.register(ready_file.unlink, missing_ok=True)
    _configure_prefect_client()
    run_worker(on_ready=ready_file.touch if ready_file else lambda: None)


def deploy() -> None:
    """Create the work pool and the block types in Prefect, and apply prefect.yaml."""
    _configure_prefect_client()
    asyncio.run(deploy_flows())


def _configure_prefect_client() -> None:
    # Prefect reads its settings when it is imported, and `.env` may hold some.
    settings = load_settings()
    for name, value in prefect_settings.WORKER_ENV.items():
        os.environ.setdefault(name, value)
    # Without an API URL, Prefect would silently start a temporary server.
    if not get_current_settings().api.url:
        raise ConfigError('PREFECT_API_URL is not set. Set it, or run eval "$(leadgate env)".')
    _configure_logging()
    if headers := asyncio.run(prefect_settings.build_custom_headers(settings)):
        # Prefect has already loaded its settings. Copies of them, and subprocesses, read the environment.
        get_current_settings().client.custom_headers.update(headers)
        os.environ[prefect_settings.CUSTOM_HEADERS_ENV_VAR] = json.dumps(headers)


def prefect_server(*, host: str = "127.0.0.1", port: int = 4200) -> None:
    """Run a Prefect server with the admin password, on a database of its own beside the ledger."""
    settings = load_settings()
    home = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect")
    home.mkdir(parents=True, exist_ok=True)
    environment = prefect_settings.build_server_env(home, settings.require_secret("admin_password"))
    # uvicorn reads this variable.
    environment["FORWARDED_ALLOW_IPS"] = settings.trusted_proxies
    environment |= os.environ
    if not any(environment.get(name) for name in prefect_settings.DATABASE_URL_ENV_VARS):
        url = settings.require_secret("database_url")
        asyncio.run(ensure_database_exists(Database(url), prefect_settings.derive_database_name(url)))
        environment |= prefect_settings.build_database_env(url)
    environment[DEVICE_SECRET_ENV_VARIABLE] = asyncio.run(load_device_secret(settings))
    print(f"Starting Prefect's server on {host}:{port}.", flush=True)
    # Prefect reads its settings, the password among them, from the environment at import time.
    module = "flows.prefect_compat.server"
    os.execve(sys.executable, [sys.executable, "-P", "-m", module, host, str(port)], environment)


def migrate() -> None:
    """Bring the ledger's schema up to date."""
    applied = asyncio.run(migrate_database(Database(load_settings().require_secret("database_url"))))
    print(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")


def env() -> None:
    """Print the exports with which Prefect's CLI reaches the running stack."""
    settings = load_settings()
    exports = prefect_settings.build_client_env(settings.prefect_url, settings.require_secret("admin_password"))
    device_header = asyncio.run(prefect_settings.build_device_header(settings, exports["PREFECT_API_AUTH_STRING"]))
    headers_variable = prefect_settings.CUSTOM_HEADERS_ENV_VAR
    try:
        exports[headers_variable] = json.dumps(json.loads(os.environ.get(headers_variable) or "{}") | device_header)
    except ValueError, TypeError:
        raise ConfigError(f"{headers_variable} is not a JSON object. Correct it, or unset it.") from None
    if no_proxy := os.environ.get("no_proxy"):
        exports["no_proxy"] = no_proxy
    for name, value in exports.items():
        print(f"export {name}={shlex.quote(value)}")
