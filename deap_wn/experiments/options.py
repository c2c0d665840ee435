"""Command-line options shared by the studies."""

import argparse
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from .datasets import DATA_DIRECTORY_VARIABLE, DataUnavailableError
from .runner import DEFAULT_STORE


def create_positive_parser(number_type: type[int] | type[float]) -> Callable[[str], float]:
    """Return an argparse type that parses a finite, positive `number_type`."""

    def parse_number(text: str) -> float:
        if not 0 < number_type(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return number_type(text)

    parse_number.__name__ = number_type.__name__  # argparse shows this name in its "invalid value" error.
    return parse_number


def parse_output_path(text: str) -> Path:
    """Parse a file path whose directory must exist, so that a long study does not fail when it writes its output."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in an existing directory")
    return path


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=int, default=1, help="parallel runs, each of which needs an idle core; -1 for every core")
    add("--store", type=Path, default=DEFAULT_STORE, help="directory of finished runs (default %(default)s)")


def add_data_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--data``, for `set_data_directory`."""
    parser.add_argument(
        "--data", type=Path, help=f"directory of the data sets (default ${DATA_DIRECTORY_VARIABLE}, or download)"
    )


def set_data_directory(args: argparse.Namespace) -> None:
    if args.data:
        os.environ[DATA_DIRECTORY_VARIABLE] = str(args.data.expanduser().resolve())  # The workers inherit it.


def run_parts(parts: Mapping[str, Callable[[argparse.Namespace], None]], args: argparse.Namespace) -> None:
    """Run the `parts` that ``--only`` selects. Exit with the error message if a data set is unavailable."""
    try:
        for part in args.only:
            parts[part](args)
    except DataUnavailableError as error:
        raise SystemExit(str(error)) from None
