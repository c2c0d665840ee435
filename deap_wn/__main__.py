"""The demo: an ordinary DEAP script on a noisy curve, before and after adding wn.register."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .demo.figure import plot_trials
from .demo.trials import (
    CATASTROPHIC_ERROR_DEFINITION,
    REGISTER_CALL,
    Outcome,
    Trial,
    get_test_errors,
    run_trial,
    select_typical_trial,
)
from .experiments.curves import CURVES
from .machine.jit import announce_compilation


def _parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m deap_wn", description=__doc__)
    parser.add_argument("--problem", choices=CURVES, default="Keijzer-1")
    parser.add_argument("--runs", type=int, default=15, help="how many seeds to try (default %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--output", type=Path, default=Path("deap_wn_demo.png"), help="the path of the output figure")
    options = parser.parse_args(arguments)
    if options.seed < 0 or options.runs < 1:
        parser.error("--seed cannot be negative, and --runs must be at least 1")
    if not options.output.parent.is_dir() or options.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--output must be a .png, .svg or .pdf file in an existing directory")
    return options


def _format_row(label: object, before: str, after: str) -> str:
    return f"{label:>12}  {before:<20}{after}".rstrip()


def _format_error(outcome: Outcome) -> str:
    suffix = " catastrophic" if outcome.has_catastrophic_error else ""
    return f"{outcome.error:.3f}{suffix}"


def _format_summary(trials: Sequence[Trial]) -> str:
    medians = np.median(get_test_errors(trials), axis=0)
    typical_trial = select_typical_trial(trials)
    catastrophic_counts = np.sum(
        [(trial.before.has_catastrophic_error, trial.after.has_catastrophic_error) for trial in trials], axis=0
    )
    return "\n".join([
        _format_row("median", *(f"{median:.3f}" for median in medians)),
        _format_row("catastrophic", *(f"{count} of {len(trials)}" for count in catastrophic_counts)),
        f"\nA catastrophic error is {CATASTROPHIC_ERROR_DEFINITION}.",
        f"Nearest to both medians is seed {typical_trial.seed}:",
        f"  before: y = {typical_trial.before.formula}",
        f"  after:  y = {typical_trial.after.formula}",
    ])  # fmt: skip


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse_options(arguments)
    trials = []
    print(
        f"Test error of an ordinary DEAP script on noisy {options.problem}, before and after adding\n\n"
        f"    {REGISTER_CALL}\n"
    )
    with announce_compilation():
        for seed in range(options.seed, options.seed + options.runs):
            trial = run_trial(options.problem, seed)
            trials.append(trial)
            if len(trials) == 1:
                print(_format_row("seed", "before", "after"))
            print(_format_row(seed, _format_error(trial.before), _format_error(trial.after)), flush=True)
    print(_format_summary(trials))
    plot_trials(options.problem, trials).savefig(options.output, dpi=130)
    print(f"\nWrote {options.output}")


if __name__ == "__main__":
    main()
