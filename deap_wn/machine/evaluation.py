"""Evaluation of DEAP's trees."""

import sys
from collections.abc import Iterable

import joblib
import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..validation import check_count, validate_inputs
from .encoding import get_codec


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs`` as joblib does: -1 is every usable core, and None is 1 outside `joblib.parallel_config`."""
    if n_jobs is not None:
        check_count("n_jobs", n_jobs, -sys.maxsize)
    return int(joblib.effective_n_jobs(n_jobs))


def predict(
    trees: Iterable[gp.PrimitiveTree], pset: gp.PrimitiveSetTyped, X: ArrayLike, n_jobs: int | None = None
) -> np.ndarray:
    """Evaluate many trees in one compiled call.

    The values are those that ``gp.compile`` gives on Python floats, row by row. Where that would raise an
    arithmetic error or give a complex number, the value is NaN.

    Parameters
    ----------
    trees : iterable of gp.PrimitiveTree
    pset : gp.PrimitiveSet
    X : array-like of shape (rows, inputs), or (rows,) for one input
    n_jobs : int, optional
        The number of threads, among which the rows are divided; -1 for one per core.

    Returns
    -------
    ndarray of shape (trees, rows)
    """
    if isinstance(trees, gp.PrimitiveTree):
        raise TypeError("predict takes a list of trees; for one tree, pass [tree].")
    codec = get_codec(pset)
    return codec.to_programs(list(trees)).predict(validate_inputs(X, codec.names), get_thread_count(n_jobs))
