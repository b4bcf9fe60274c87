"""Garbage collector settings for long-running processes."""

import gc


def tune_garbage_collector() -> None:
    """Reduce collection overhead in a process that handles batches. Call after all libraries are imported."""
    # Exclude module-level objects, which are never freed, from later collections.
    gc.freeze()
    # At the default threshold of 2,000 allocations, each batch's objects are traversed repeatedly.
    gc.set_threshold(20_000)
