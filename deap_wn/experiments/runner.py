"""Execute the independent runs of a study on any joblib backend, and store each result as it finishes."""

import pickle
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

DEFAULT_STORE = Path(".runs")

Row = dict[str, Any]
RunFunction = Callable[..., Row | list[Row]]


def run_study(
    function: RunFunction,
    settings: Sequence[Mapping[str, Any]],
    *,
    store: str | Path = DEFAULT_STORE,
    workers: int = 1,
    progress: bool = True,
) -> pd.DataFrame:
    """Call ``function(**setting)`` for each setting that is not stored yet, and tabulate them all.

    Parameters
    ----------
    function : callable
        A named function that returns a dict, or a list of dicts for several rows.
    settings : sequence of dict
        The arguments of each run. A run is stored under the function's name and these alone, so
        put every parameter here. Changing the function's code does not invalidate stored runs.
    store : path, default=".runs"
        The directory of finished runs. Delete it to recompute them.
    workers : int, default=1
        Number of parallel runs; -1 for every core. With 1, an active `joblib.parallel_config` sets the number.
    progress : bool, default=True
        Show a progress bar.

    Returns
    -------
    DataFrame
        The settings' columns and then the results', in the order of `settings`.
    """
    directory = Path(store) / f"{function.__module__}.{function.__name__}"
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{joblib.hash(sorted(setting.items()))}.pickle" for setting in settings]
    pending = {path: setting for path, setting in zip(paths, settings) if not path.exists()}

    parallel = joblib.Parallel(n_jobs=None if workers == 1 else workers, return_as="generator_unordered")
    finished = parallel(joblib.delayed(_execute_run)(function, setting, path) for path, setting in pending.items())
    stored_count = len(paths) - len(pending)
    with _abort_on_interrupt():
        for path, rows in tqdm(finished, initial=stored_count, total=len(paths), unit="run", disable=not progress):
            _write_atomically(path, rows)  # The parent writes, so a cluster needs no shared file system.

    return pd.DataFrame(
        {**setting, **row} for path, setting in zip(paths, settings) for row in pickle.loads(path.read_bytes())
    )


class _StudyInterrupted(BaseException):
    """Raised on SIGINT instead of KeyboardInterrupt, which a search would catch to return a partial result."""


@contextmanager
def _abort_on_interrupt() -> Iterator[None]:
    """Make Ctrl-C abort the whole block, so that an interrupted run is not stored as finished."""

    def handle_sigint(*_signal: Any) -> None:
        raise _StudyInterrupted

    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGINT, handle_sigint)
            cleanup.callback(signal.signal, signal.SIGINT, previous_handler)
        try:
            yield
        except _StudyInterrupted:
            raise KeyboardInterrupt from None


def _execute_run(function: RunFunction, setting: Mapping[str, Any], path: Path) -> tuple[Path, list[Row]]:
    # One thread keeps timings comparable, and the summation order the same on every machine.
    with threadpool_limits(limits=1):
        result = function(**setting)
    return path, result if isinstance(result, list) else [result]


def _write_atomically(path: Path, rows: list[Row]) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
        pickle.dump(rows, file)
    Path(file.name).replace(path)
