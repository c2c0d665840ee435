"""The options of `register` that configure a run, and its presets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..objectives.wn import MAX_SEGMENTS
from ..validation import check_choice, check_count
from .individual_encoder import SEARCH_MAX_SEGMENTS
from .selection import KEEP_CHOICES

DEFAULT_FITTING_STEP_COUNT = 8

PRESETS: dict[str, dict[str, Any]] = {
    "default": {"linear_scaling": True, "fit_constants": True, "guard": True, "max_segments": SEARCH_MAX_SEGMENTS},
    "thesis": {"linear_scaling": False, "fit_constants": False, "guard": False, "max_segments": MAX_SEGMENTS},
}


@dataclass(frozen=True)
class Settings:
    """The resolved options of `register`. Checkpoints hash the field names."""

    preset: str
    select: Callable[..., Any] | None
    bins: int | None
    keep: str
    max_height: int | None
    linear_scaling: bool
    fit_constants: int
    guard: bool

    def __post_init__(self) -> None:
        check_choice("keep", self.keep, KEEP_CHOICES)
        for name in ("bins", "max_height"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        for name in ("linear_scaling", "guard"):
            check_choice(name, getattr(self, name), (True, False))
        check_count("fit_constants", self.fitting_step_count, 0)
        if self.select is not None and not callable(self.select):
            raise TypeError(f"select must be a selection operator such as tools.selNSGA2, not {self.select!r}.")

    def selects_by_criterion(self, objectives: Sequence[Any]) -> bool:
        """Return whether `selCriterion` selects the parents. Otherwise the archive's members are the parents."""
        return self.preset != "thesis" and self.select is None and set(objectives) <= {"error", "wn", "size"}

    @property
    def fitting_step_count(self) -> int:
        """The number of constant fitting steps for each new tree."""
        if isinstance(self.fit_constants, bool):
            return DEFAULT_FITTING_STEP_COUNT if self.fit_constants else 0
        return self.fit_constants
