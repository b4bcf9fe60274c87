import os
from functools import cache

import httpx
import pytest

from leadgate.domain import retry_policy
from leadgate.utils.garbage_collection import tune_garbage_collector
from leadgate.utils.http import HttpClient
from tests.support.endpoint import ScriptedEndpoint
from tests.support.pipeline_harness import PipelineHarness

pytest_plugins = ["tests.support.browser", "tests.support.databases", "tests.support.operator_fixtures"]

_GROUP_BY_DIRECTORY = {"end_to_end": "stack", "stack": "processes"}
_SECOND_STACK_MODULES = ("test_recovery", "test_without_prefect", "test_pull", "test_backlog")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign xdist groups. The stack groups mostly wait, so each starts at once on its own worker.

    Every other module is its own group, for the remaining worker and for those that have finished their stack.
    """
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_get_stack_group(item) or item.path.stem))
    items.sort(key=lambda item: _get_stack_group(item) is None)


def pytest_collection_finish():
    tune_garbage_collector()


def pytest_runtest_setup(item):
    """Lower the priority of other tests, so that they do not starve the low-priority processes of `up`."""
    if _get_stack_group(item) is None:
        os.setpriority(os.PRIO_PROCESS, 0, max(os.nice(0), 8))


def _get_stack_group(item):
    group = _GROUP_BY_DIRECTORY.get(item.path.parent.name)
    return "second stack" if group == "stack" and item.path.stem in _SECOND_STACK_MODULES else group


@pytest.fixture(scope="session", autouse=True)
def cache_ssl_contexts():
    """Parse each CA bundle once, instead of once for each HttpClient."""
    create_for_bundle = cache(lambda _bundle_path: httpx.create_ssl_context())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leadgate.utils.http.create_ssl_context", lambda: create_for_bundle(os.getenv("SSL_CERT_FILE")))
        yield


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as server:
        yield server


@pytest.fixture
async def harness(db, tmp_path, monkeypatch):
    monkeypatch.setattr(retry_policy, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr("flows.worker.pacing.MAX_RUN_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr("flows.worker.pacing.MAX_DESTINATION_INTERVAL_SECONDS", 0.001)
    async with HttpClient() as client:
        harness = PipelineHarness(db, client, tmp_path / "leadgate.toml")
        yield harness
        await harness.task_registry.drain(0)
