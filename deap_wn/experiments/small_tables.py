"""Twelve small real tables, on which a formula overfits easily."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from .datasets import load_dataset
from .problems import Split, split_randomly


class SmallTable(NamedTuple):
    """A table's loader and its number of training rows. The remaining rows are the test set."""

    load: Callable[[], tuple[pd.DataFrame, pd.Series]]
    train_row_count: int


def _create_statsmodels_loader(name: str, target: str, *inputs: str) -> Callable[[], tuple[pd.DataFrame, pd.Series]]:
    def load() -> tuple[pd.DataFrame, pd.Series]:
        from statsmodels import datasets  # only the `peers` extra installs it

        table = getattr(datasets, name).load_pandas().data
        return table[list(inputs)], table[target]

    return load


SMALL_TABLES: dict[str, SmallTable] = {
    "diabetes": SmallTable(partial(load_diabetes, return_X_y=True, as_frame=True, scaled=False), 200),
    "engel": SmallTable(_create_statsmodels_loader("engel", "foodexp", "income"), 160),
    "grunfeld": SmallTable(_create_statsmodels_loader("grunfeld", "invest", "value", "capital", "year"), 150),
    "ccard": SmallTable(_create_statsmodels_loader("ccard", "AVGEXP", "AGE", "INCOME", "OWNRENT"), 50),
    "statecrime": SmallTable(
        _create_statsmodels_loader("statecrime", "murder", "hs_grad", "poverty", "single", "white", "urban"), 35
    ),
    "macrodata": SmallTable(
        _create_statsmodels_loader("macrodata", "unemp", "realgdp", "realinv", "tbilrate", "infl", "pop"), 140
    ),
    "cancer": SmallTable(_create_statsmodels_loader("cancer", "cancer", "population"), 200),
    "ENH-50": SmallTable(partial(load_dataset, "ENH"), 50),
    "ENC-100": SmallTable(partial(load_dataset, "ENC"), 100),
    "CCS-100": SmallTable(partial(load_dataset, "CCS"), 100),
    "ASN-200": SmallTable(partial(load_dataset, "ASN"), 200),
    "nile": SmallTable(_create_statsmodels_loader("nile", "volume", "year"), 70),
}


def draw_table(name: str, instance: int) -> Split:
    """Return the random split number `instance` of one of `SMALL_TABLES`."""
    load, train_row_count = SMALL_TABLES[name]
    return split_randomly(*load(), train_row_count, np.random.default_rng(instance))
