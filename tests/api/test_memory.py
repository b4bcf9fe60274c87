"""The intake frees a refused body without the garbage collector."""

import gc
import tracemalloc

import pytest

from api.limits import MAX_BODY_BYTES
from tests.support.pipeline_harness import build_form_source_toml


@pytest.fixture
def traced_memory():
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


async def test_oversized_chunked_bodies_are_freed_at_once(open_intake, traced_memory):
    client = await open_intake(build_form_source_toml("local"))
    chunk = b"x" * MAX_BODY_BYTES

    async def stream_body():
        yield chunk
        yield chunk

    initial_bytes, _ = tracemalloc.get_traced_memory()
    responses = [await client.post("/v1/hooks/form", content=stream_body()) for _ in range(20)]

    assert {response.status_code for response in responses} == {413}
    assert tracemalloc.get_traced_memory()[0] - initial_bytes < 5 * MAX_BODY_BYTES
