"""Reproduce the Worst Neighbors thesis: Tables 5.1 to 5.9, and the questions that it left open."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from .curves import CURVES
from .datasets import DataUnavailableError
from .options import add_data_option, add_run_options, set_data_directory
from .thesis_comparisons import compare, select_last_stages
from .thesis_solutions import has_spike, select_examples
from .thesis_studies import ERROR_MEASURES, GENERATIONS, STUDIES, run_studies
from .thesis_tables import caption, table

_RUN_COLUMNS = [
    *"method problem noise run".split(),
    *ERROR_MEASURES,
    *"nodes front_size binned_size cpu_seconds".split(),
]
_LEGEND = """\
Medians, with the thesis's in brackets. Stars mark the significantly lower one (Mann-Whitney: 0.05, 0.01, 0.001).
A ratio is the median of the first method over the second in paired runs; its stars are from Wilcoxon's test."""


class Report(NamedTuple):
    """The data for the tables and figures, small enough to commit.

    Attributes
    ----------
    comparisons : DataFrame
        From `compare`.
    runs : DataFrame
        The final result of each run; ``spike`` is from `has_spike`.
    examples : DataFrame
        From `select_examples`.
    """

    comparisons: pd.DataFrame
    runs: pd.DataFrame
    examples: pd.DataFrame

    @classmethod
    def of(cls, results: pd.DataFrame, names: Sequence[str]) -> Self:
        """Summarise the results of `run_studies` for the studies ``names``."""
        runs = select_last_stages(results)
        spikes = [
            int(has_spike(formula, problem)) if problem in CURVES else None
            for formula, problem in zip(runs["formula"], runs["problem"])
        ]
        summary = runs[_RUN_COLUMNS].assign(spike=spikes).reset_index(drop=True)
        return cls(compare(results, names), summary, select_examples(runs).reset_index())

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Read the files that `save` wrote."""
        column_types = {"study": str, "figure": str}
        return cls(*(pd.read_csv(Path(directory) / f"thesis_{part}.csv", dtype=column_types) for part in cls._fields))

    def save(self, directory: str | Path) -> None:
        """Write each part as ``thesis_<part>.csv``."""
        for part, frame in self._asdict().items():
            frame.to_csv(Path(directory) / f"thesis_{part}.csv", index=False, float_format="%.6g")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``benchmarks.py thesis``."""
    parser.add_argument(
        "--tables", nargs="+", choices=STUDIES, default=list(STUDIES), metavar="NAME",
        help=f"any of {', '.join(STUDIES)} (default: all)",
    )  # fmt: skip
    parser.add_argument(
        "--runs", type=int, help="runs of each method (default: 20 to 100 by table; the thesis has 100)"
    )
    parser.add_argument("--generations", type=int, default=GENERATIONS, help="per run (default: %(default)s)")
    add_data_option(parser)
    add_run_options(parser)
    parser.add_argument("--output", type=Path, help="directory for the CSV files that the notebooks read")


def main(args: argparse.Namespace) -> None:
    """Execute the runs that are not stored yet, and print the tables."""
    set_data_directory(args)
    try:
        if args.output:
            args.output.mkdir(parents=True, exist_ok=True)
        results = run_studies(
            args.tables, args.runs, generations=args.generations, store=args.store, workers=args.workers
        )
    except (ValueError, OSError, DataUnavailableError) as error:
        raise SystemExit(f"error: {error}") from error
    report = Report.of(results, args.tables)
    print(_LEGEND)
    for name in args.tables:
        print(f"\n{caption(report.comparisons, name)}\n{table(report.comparisons, name).to_string()}")
    if args.output:
        report.save(args.output)
