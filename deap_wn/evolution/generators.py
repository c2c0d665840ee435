"""The random generators from which the operators draw."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

GLOBAL_RNG: random.Random = random.random.__self__  # type: ignore[attr-defined]
"""The generator behind the functions of ``random``, from which DEAP and users' ephemeral constants draw."""

_lock = threading.RLock()


@contextmanager
def use_seed(seed: int, rng: random.Random = GLOBAL_RNG) -> Iterator[None]:
    """Seed ``rng`` for the duration of a block, and then restore its state.

    If ``rng`` is the global generator, NumPy's global generator is seeded and restored too.
    A lock serialises the blocks of different threads, because they may share a generator.
    """
    is_global = rng is GLOBAL_RNG
    with _lock:
        state, numpy_state = rng.getstate(), np.random.get_state()
        rng.seed(seed)
        if is_global:
            np.random.seed(seed)
        try:
            yield
        finally:
            rng.setstate(state)
            if is_global:
                np.random.set_state(numpy_state)
