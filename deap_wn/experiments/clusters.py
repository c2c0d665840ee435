"""Run a study on a Dask cluster, with the same results as on one core."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec
from typing import Any

import joblib


def _isolate_dask_generator() -> None:
    """Give Dask's modules a separate copy of `random`.

    Dask's event loop draws from `random` at any time, e.g. to estimate a heartbeat's size, which would make a seeded
    DEAP run irreproducible.
    """
    modules = [
        module for name, module in sys.modules.copy().items() if name.startswith(("distributed.", "dask.sizeof"))
    ]
    assert random.__spec__ and random.__spec__.loader
    separate_module = module_from_spec(random.__spec__)
    random.__spec__.loader.exec_module(separate_module)
    for module in modules:
        if vars(module).get("random") is random:
            vars(module)["random"] = separate_module


@contextmanager
def on_dask(client: Any) -> Iterator[None]:
    """Send the runs of any study inside this block to a Dask cluster.

    Parameters
    ----------
    client : distributed.Client
        Each of its workers must be a separate, single-threaded process.
    """
    thread_count = max(client.nthreads().values(), default=1)
    if thread_count > 1:
        raise ValueError(
            f"A worker has {thread_count} threads, whose runs would share DEAP's random generator. "
            "Start the cluster with threads_per_worker=1, or `dask worker --nthreads 1`."
        )
    client.register_worker_callbacks(_isolate_dask_generator)
    with joblib.parallel_config(backend="dask", client=client):
        yield
