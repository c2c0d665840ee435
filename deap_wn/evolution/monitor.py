"""`LoopMonitor`: the validation, logging, stopping conditions and checkpoints of `eaFront`."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from deap import base, tools

from ..validation import check_count
from .checkpoints.checkpoint import Checkpoint
from .front import Front
from .progress import open_progress_bar
from .run import Run, get_run
from .selection import select_nondominated
from .user_functions import get_registered_function


@dataclass
class LoopMonitor:
    """The state of one call of `eaFront`, with its parameters as fields. As a context manager, it suppresses Ctrl-C."""

    population: list[Any]
    toolbox: base.Toolbox
    ngen: int
    stats: Any
    halloffame: Any
    verbose: bool
    cxpb: float
    progress: bool
    callback: Callable[[int, list[Any]], Any] | None
    keep_fronts: bool
    max_time: float | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: int

    def __post_init__(self) -> None:
        self._check_parameters()
        run = get_run(self.toolbox, "A checkpoint" if self.checkpoint else None)
        # If the user has replaced register's select, selection does not update the survivors, so the run is not used.
        self.run: Run | None = run if run and get_registered_function(self.toolbox.select) == run.select else None
        self._checkpoint_file = None
        if self.checkpoint:
            self._checkpoint_file = Checkpoint(self.checkpoint, run, self.population, self.halloffame, self.cxpb)
        self.generation = 0
        self.logbook = tools.Logbook()
        self.logbook.header = ["gen", "nevals", *(self.stats.fields if self.stats is not None else [])]
        self._should_stop = False
        self._logged_immigrant_count = 0
        self._stale_count = 0

    def _check_parameters(self) -> None:
        check_count("ngen", self.ngen, 0)
        check_count("checkpoint_every", self.checkpoint_every, 1)
        if len(self.population) == 0:
            raise ValueError("The population is empty.")
        if not 0 <= self.cxpb <= 1:
            raise ValueError(f"cxpb must be from 0 to 1, not {self.cxpb}.")
        if self.max_time is not None and not self.max_time >= 0:
            raise ValueError(f"max_time must be a number of seconds, not {self.max_time}.")
        operators = {"evaluate": True, "select": True, "mutate": self.cxpb < 1, "mate": self.cxpb > 0}
        for name, required in operators.items():
            if required and not hasattr(self.toolbox, name):
                raise ValueError(f"eaFront needs toolbox.{name}; register it first.")

    def __enter__(self) -> LoopMonitor:
        saved_progress = self._checkpoint_file.resume() if self._checkpoint_file else None
        self.is_resumed = saved_progress is not None
        if saved_progress:
            self.generation, self.population[:], self.logbook = saved_progress
        self._exit_stack = ExitStack()
        if self.run:
            archive = self.run.archive
            if not self.is_resumed and not archive.is_ancestor_of(self.population):
                self.run.start_run(self.population)
            self._logged_immigrant_count = self.run.immigrant_count
            has_observer = (
                self.stats is not None or self.callback is not None or not isinstance(self.halloffame, Front | None)
            )
            self._exit_stack.enter_context(archive.enter_ea_front(self.population, scores_are_observed=has_observer))
        return self

    def __exit__(self, exception_type: type | None, *_details: Any) -> bool:
        self._exit_stack.close()
        if exception_type is KeyboardInterrupt:
            # The state may be that of an incomplete generation, so no checkpoint is saved.
            print(f"Interrupted: returning generation {self.generation}.", file=sys.stderr)
        return exception_type is KeyboardInterrupt

    def get_stale_survivors(self, survivors: list[Any]) -> list[Any]:
        """Return the survivors that need re-evaluation: all of them, unless ``select`` is that of `register`."""
        if not self.run:
            return survivors
        self._stale_count = len(self.run.archive.stale_members)
        return self.run.archive.stale_members

    def record_generation(self, evaluation_count: int) -> None:
        """Log the population as the next generation, call the callback, and save a checkpoint if one is due."""
        self.generation = self.logbook[-1]["gen"] + 1 if self.logbook else 0
        if self.run:
            evaluation_count += self.run.immigrant_count - self._logged_immigrant_count - self._stale_count
            self._logged_immigrant_count = self.run.immigrant_count
        if self.halloffame is not None:
            self.halloffame.update(self.population)
        statistics = self.stats.compile(self.population) if self.stats is not None else {}
        self.logbook.record(gen=self.generation, nevals=evaluation_count, **statistics)
        if self.keep_fronts:
            self.logbook[-1]["front"] = list(map(self.toolbox.clone, select_nondominated(self.population)))
        if self.verbose:
            print(self.logbook.stream)
        self._should_stop = self.callback is not None and bool(self.callback(self.generation, self.population))
        if self._checkpoint_file and self.generation % self.checkpoint_every == 0:
            self._checkpoint_file.save(self.generation, self.logbook)

    def iterate_generations(self) -> Iterator[int]:
        """Yield the number of each remaining generation, until ``ngen``, the callback or ``max_time`` ends the run."""
        deadline = time.monotonic() + (math.inf if self.max_time is None else self.max_time)
        bar = open_progress_bar(self.progress, self.ngen, initial=self.generation, unit="gen")
        show_progress = self._exit_stack.enter_context(bar)
        while self.generation < self.ngen and not self._should_stop and time.monotonic() < deadline:
            yield self.generation + 1
            show_progress(self.generation)
        if self._checkpoint_file:
            self._checkpoint_file.save(self.generation, self.logbook)
