import os

import joblib
import numpy as np
import pytest

from deap_wn.machine.evaluation import get_thread_count


def test_n_jobs_follows_joblib():
    assert [get_thread_count(n_jobs) for n_jobs in (None, np.int64(3), -10_000)] == [1, 3, 1]
    assert get_thread_count(np.int64(-1)) == joblib.cpu_count()
    with joblib.parallel_config(n_jobs=5):
        assert (get_thread_count(None), get_thread_count(2)) == (5, 2)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="This system has no CPU affinity.")
def test_thread_count_respects_cpu_affinity():
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed_cores)])
    try:
        assert get_thread_count(-1) == 1
    finally:
        os.sched_setaffinity(0, allowed_cores)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_invalid_n_jobs_raises(n_jobs):
    with pytest.raises((TypeError, ValueError), match="n_jobs"):
        get_thread_count(n_jobs)
