"""For tests that make a multiprocessing Value or Array in their own process."""

import gc
from multiprocessing import heap

import pytest


@pytest.fixture(autouse=True)
def own_heap():
    """multiprocessing's heap never closes its file in /dev/shm, where other tests expect to find nothing."""
    before, heap.BufferWrapper._heap = heap.BufferWrapper._heap, heap.Heap()
    yield
    heap.BufferWrapper._heap = before
    for _ in range(2):  # a value's finalizer holds the heap for one more round
        gc.collect()
