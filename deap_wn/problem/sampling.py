"""Smaller versions of a `Problem`, for the parts of a search whose cost grows with the rows or the levels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .problem import Problem


def sample_rows(problem: Problem, row_count: int) -> Problem:
    """Return the problem on about ``row_count`` rows, with a similar number from each level."""
    data = problem.data
    if len(data) <= row_count:
        return problem
    if not problem.levels:
        return replace(problem, data=data.sample(row_count))
    order = np.random.default_rng(0).permutation(len(data))
    is_selected = np.zeros(len(data), bool)
    for column, levels in problem.levels.items():
        ranks = pd.Series(order).groupby(data.X[order, column]).cumcount().to_numpy()
        is_selected[order[ranks < row_count / len(levels) / len(problem.levels)]] = True
    return replace(problem, data=data.select_rows(np.flatnonzero(is_selected)))


def sample_levels(problem: Problem, level_count: int, min_row_count: int) -> Problem:
    """Return the problem on its ``level_count`` largest levels, and on further ones up to ``min_row_count`` rows."""
    column, codes = problem.rank_levels()
    row_codes = problem.data.X[:, column]
    is_selected = np.isin(row_codes, codes[:level_count])
    for code in codes[level_count:]:
        if is_selected.sum() < min_row_count:
            is_selected |= row_codes == code
    if is_selected.all():
        return problem
    data = problem.data.select_rows(np.flatnonzero(is_selected))
    X = data.X.copy()
    box = data.box.copy()
    levels = {}
    for column, all_levels in problem.levels.items():
        used_codes, X[:, column] = np.unique(X[:, column], return_inverse=True)
        levels[column] = tuple(all_levels[int(code)] for code in used_codes)
        box[:, column] = 0, len(used_codes) - 1
    return replace(problem, data=replace(data, X=X, domain=box), levels=levels)
