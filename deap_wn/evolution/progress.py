"""A progress bar for terminals and notebooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def open_progress_bar(enabled: bool, total: int, **tqdm_options: Any) -> Iterator[Callable[[int], Any]]:
    """Yield a function that sets the completed count. Unless ``enabled``, there is no import, thread or warning."""
    if not enabled:
        yield lambda completed: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, **tqdm_options) as bar:
        yield lambda completed: bar.update(completed - bar.n)
