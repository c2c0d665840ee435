"""The fingerprints that identify a run. A checkpoint resumes only the run that wrote it."""

from dataclasses import fields
from typing import Any

from ...objectives.penalties import leverage, ripple, waves
from ..run import Run
from .fingerprints import compute_fingerprint

_FEATURE_PENALTIES = (leverage, ripple, waves)
"""These have a separate entry, because the earliest version 2 checkpoints predate them and must still resume."""


def compute_run_identity(run: Run, toolbox: Any, population: list[Any], halloffame: Any, cxpb: float) -> dict[str, str]:
    """Return a fingerprint of each input and setting that affects the run.

    Checkpoints store the keys, so they must not change. They also appear in the error message for a mismatch.
    """
    evaluator = run.evaluator
    settings = run.evaluation.settings
    pset = evaluator.encoder.pset
    criterion = evaluator.encoder.criterion
    data = criterion.data
    scorer = criterion.wn
    parts = {field.name: getattr(settings, field.name) for field in fields(settings)}
    parts |= {
        "data": (data.X, data.y),
        "sample weights": data.weights,
        "domain": data.domain,
        "primitives": list(pset.mapping),
        **{f"primitive {name!r}": (node, pset.context.get(name)) for name, node in pset.mapping.items()},
        "objectives": evaluator.objectives,
        "fitness weights": list(map(float, population[0].fitness.weights)),
        "evaluate": (toolbox.evaluate, evaluator.script_objective and evaluator.script_objective.function),
        "loss": criterion.loss,
        "penalties": tuple(penalty for penalty in criterion.penalties if penalty not in _FEATURE_PENALTIES),
        "prices of spikes and waves": [penalty in criterion.penalties for penalty in _FEATURE_PENALTIES],
        "constraints": criterion.constraints,
        "WN options": scorer and (scorer.per_individual, *scorer.segment_set.get_fingerprint_fields()),
        "fit_constants": settings.fitting_step_count,
        "select": (toolbox.select, settings.select),
        "cxpb": float(cxpb),
        "population size": len(population),
        "halloffame": (type(halloffame).__name__, *(getattr(halloffame, key, None) for key in ("maxsize", "similar"))),
    }
    if cxpb < 1:
        parts["mutation"] = toolbox.mutate
    if cxpb > 0:
        parts["crossover"] = toolbox.mate
    if "age" in evaluator.objectives:
        parts["newcomers"] = toolbox.individual
    return {name: compute_fingerprint(part, excluded=pset) for name, part in parts.items()}


def find_differing_keys(saved: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """Return the keys whose values differ.

    A key that only one dictionary has is skipped: another entry covers it, or it is newer than the checkpoint.
    """
    saved = {"constraints": compute_fingerprint(())} | saved  # A checkpoint without this key predates constraints.
    return [name for name, value in current.items() if saved.get(name, value) != value]
