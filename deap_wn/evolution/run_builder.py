"""`RunBuilder`: creates the components of a `Run` from the arguments of `register`."""

import inspect
import warnings
from collections.abc import Sequence
from functools import partial
from random import Random
from types import SimpleNamespace
from typing import Any

import numpy as np
from deap import base, gp, tools
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.loss import Loss
from ..fitting.losses import resolve_loss
from ..objectives.constraints import Constraint, create_constraints
from ..objectives.criterion import Criterion
from ..objectives.penalties import PENALTIES, Penalty, luck, poles
from ..objectives.wn import SegmentSet
from ..objectives.wn_objective import WNScorer
from ..primitives.foreign import Foreign
from ..validation import check_choice, resolve_input_names
from .constants import MAX_FITTING_ROW_COUNT, ConstantFitter
from .constraint_repair import ConstraintRepair
from .evaluator import Evaluator, get_objective_names
from .gene_encoder import GeneConstantFitter, GeneEncoder
from .generators import use_seed
from .individual_encoder import IndividualEncoder
from .individuals import create_individual_class, is_multigene
from .offspring_queue import OffspringQueue
from .script_objective import ScriptObjective
from .settings import PRESETS, Settings
from .toolbox_evaluation import ToolboxEvaluation
from .user_operators import get_user_evaluate, get_user_select, unwrap_operator
from .weighted_sum_codec import WeightedSumCodec

PROBE_COUNT = 10
"""The number of random trees on which the script's ``evaluate`` is compared with the standard losses."""
DEFAULT_FITTING_ROW_COUNT = 200
"""Fitting that was not explicitly requested uses at most this many rows, which keeps it cheaper than the evaluation."""
MAX_CLASS_COUNT = 10
"""An integer target with at most this many distinct values is treated as class labels."""
_WN_OPTION_NAMES = {
    name
    for name, parameter in inspect.signature(SegmentSet).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}
_MULTI_OBJECTIVE_SELECTIONS = (
    tools.selNSGA2, tools.selNSGA3, tools.selSPEA2,
    tools.selLexicase, tools.selEpsilonLexicase, tools.selAutomaticEpsilonLexicase,
)  # fmt: skip


class RunBuilder:
    """Validates the arguments and examines the script, without changing the toolbox.

    ``options`` has the named options of `register`, and ``wn_options`` the others.
    """

    def __init__(
        self, toolbox: base.Toolbox, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike,
        options: SimpleNamespace, wn_options: dict[str, Any],
    ) -> None:  # fmt: skip
        self.toolbox = toolbox
        self.pset = pset
        self.options = options
        self.wn_options = wn_options
        objectives = ("error", "wn") if options.objectives is None else options.objectives
        get_objective_names(objectives)
        self.objectives = list(map(unwrap_operator, objectives))
        self.sum_codec = WeightedSumCodec(pset)
        self._check_options()
        names = self.sum_codec.codec.names
        self.data = Dataset.from_user_data(X, y, names, options.sample_weight, wn_options.get("domain"))
        if not len(self.data.varying_columns):
            raise ValueError("X needs at least two distinct points.")
        labels = resolve_input_names(X, names)
        self.custom_labels = None if labels == names else labels
        self.constraints = self._create_constraints(labels)
        with use_seed(0, options.generator):
            self.probes = self._create_probes()
            self.has_genes = is_multigene(self.probes[0])
            self.script_objective = self._examine_evaluate()

    def create_evaluation(self) -> ToolboxEvaluation:
        settings = self._create_settings()
        loss = self._select_loss()
        penalties = self._select_penalties(settings)
        criterion = Criterion(self.data, loss, self._create_scorer(), penalties, constraints=self.constraints)
        if self.has_genes:
            # A script's evaluate determines which individuals fail. Poles are then only penalised, as in trees.
            encoder: IndividualEncoder = GeneEncoder(self.pset, criterion, settings.guard and not self.script_objective)
        else:
            encoder = IndividualEncoder(self.pset, criterion)
        evaluator = Evaluator(encoder, self.objectives, self.script_objective)
        if hasattr(self.toolbox, "individual"):
            evaluator.configure_fitness(self.probes[0])
        queue = self._create_queue(encoder, settings, loss)
        user_map = unwrap_operator(self.toolbox.map)
        return ToolboxEvaluation(self.toolbox, evaluator, queue, settings, user_map, self.probes)

    def _check_options(self) -> None:
        options = self.options
        if unknown_names := self.wn_options.keys() - _WN_OPTION_NAMES:
            raise TypeError(f"register got the unknown option {unknown_names.pop()!r}; see help(deap_wn.register).")
        check_choice("preset", options.preset, PRESETS)
        if "age" in self.objectives and not hasattr(self.toolbox, "individual"):
            raise ValueError("The age objective injects random individuals; register toolbox.individual first.")
        if options.linear_scaling and "error" not in self.objectives:
            raise ValueError("linear_scaling needs the 'error' objective, as a custom objective may be unrelated to y.")
        if options.fit_constants and not self.sum_codec.ephemerals:
            raise ValueError("fit_constants tunes ephemeral constants, and the primitive set has none.")
        if not isinstance(options.generator, Random):
            raise TypeError(f"generator must be a random.Random; got {options.generator!r}.")

    def _create_constraints(self, labels: Sequence[str]) -> tuple[Constraint, ...]:
        options = self.options
        constraints = (
            *create_constraints(options.monotonic_cst, options.output_range, labels, self.data.y),
            *options.constraints,
        )
        if not all(isinstance(constraint, Constraint) for constraint in constraints):
            raise TypeError("constraints must be instances of deap_wn.Constraint.")
        operations = self.sum_codec.codec.operations.items()
        untraced = [name for name, operation in operations if isinstance(operation, Foreign) and not operation.trace]
        if constraints and untraced:
            message = f"Constraints cannot be proved for a tree with {untraced}, which cannot be traced."
            warnings.warn(message, stacklevel=4)
        return constraints

    def _create_probes(self) -> list[Any]:
        if hasattr(self.toolbox, "individual"):
            return [self.toolbox.individual() for _ in range(PROBE_COUNT)]
        # DEAP's penalty decorators read the fitness weights of an infeasible probe.
        return [create_individual_class(1)(gp.genHalfAndHalf(self.pset, 1, 3)) for _ in range(PROBE_COUNT)]

    def _examine_evaluate(self) -> ScriptObjective | None:
        """Return the script's ``evaluate`` as the error objective, or None if the options replace it."""
        options, user_evaluate = self.options, get_user_evaluate(self.toolbox)
        if self.has_genes:
            programs = GeneEncoder(self.pset, Criterion(self.data, resolve_loss("mse"), None)).to_programs(self.probes)
        else:
            programs = self.sum_codec.codec.to_programs(self.probes)
        is_replaced = options.metric is not None or options.preset == "thesis" or "error" not in self.objectives
        if not user_evaluate or is_replaced:
            return None
        objective = ScriptObjective(user_evaluate, self.probes, programs, self.data)
        return None if objective.width > 1 and options.objectives is not None else objective

    def _select_loss(self) -> Loss:
        if self.options.metric or self.script_objective is None:
            return resolve_loss(self.options.metric or "mae")
        return resolve_loss(self.script_objective.standard.loss if self.script_objective.standard else "mse")

    @property
    def _fits_constants(self) -> bool:
        return bool(self.sum_codec.fractional_ephemerals or self.options.fit_constants)

    @property
    def _is_classifier(self) -> bool:
        if self.script_objective is None or self.script_objective.standard is not None:
            return False
        values = np.unique(self.data.y)
        return len(values) == 2 or (len(values) <= MAX_CLASS_COUNT and bool((values == values.round()).all()))

    def _create_settings(self) -> Settings:
        options = self.options
        # Fitting lowers the error on X and y, which may be unrelated to a user's objective.
        resolved = PRESETS[options.preset if "error" in self.objectives else "thesis"].copy()
        if not (self._fits_constants or self.has_genes):
            # Without fitted constants, accurate trees descend from ones that the guard would reject.
            resolved["guard"] = False
        if self._is_classifier:
            # Weights fitted to labels enlarge a tree, and a classifier's selection does not penalise size.
            resolved["linear_scaling"] = False
        for name in ("linear_scaling", "fit_constants", "guard"):
            if getattr(options, name) is not None:
                resolved[name] = getattr(options, name)
        select = self._resolve_user_selection()
        return Settings(
            options.preset, select and unwrap_operator(select), options.bins, options.keep, options.max_height,
            resolved["linear_scaling"], resolved["fit_constants"], resolved["guard"],
        )  # fmt: skip

    def _resolve_user_selection(self) -> Any:
        """Return the operator that selects the survivors instead of the built-in selection, or None."""
        options, user_select = self.options, get_user_select(self.toolbox)
        if options.select is not None:
            return options.select
        function = user_select.func if isinstance(user_select, partial) else user_select
        has_several_objectives = (
            function is not None and self.script_objective is not None and self.script_objective.width > 1
        )
        if options.preset != "thesis" and (function in _MULTI_OBJECTIVE_SELECTIONS or has_several_objectives):
            return user_select
        if options.objectives is None and self._is_classifier:
            # The criterion assumes that a tree's outputs estimate y, which a classifier's scores do not.
            return user_select or partial(tools.selTournament, tournsize=3)
        return None

    def _create_scorer(self) -> WNScorer | None:
        if "wn" not in self.objectives:
            return None
        wn_options = {"max_segments": PRESETS[self.options.preset]["max_segments"]} | self.wn_options
        segments = SegmentSet(self.data.X, self.data.y, np.random.default_rng(self.options.rng), **wn_options)
        return WNScorer(segments, self.options.per_individual)

    def _select_penalties(self, settings: Settings) -> tuple[Penalty, ...]:
        if self.options.penalties is not None:
            return tuple(self.options.penalties)
        penalties = list(PENALTIES)
        if not self._fits_constants:
            penalties.remove(luck)
        if not settings.guard:
            penalties.remove(poles)
        return tuple(penalties)

    def _create_queue(self, encoder: IndividualEncoder, settings: Settings, loss: Loss) -> OffspringQueue | None:
        fitter = self._create_fitter(settings, loss) if settings.linear_scaling or settings.fitting_step_count else None
        guards_lowest_error = settings.guard and (
            self.script_objective is None or self.script_objective.standard is not None
        )
        if not (fitter or guards_lowest_error or self.constraints):
            return None
        can_repair = "error" in self.objectives and self.sum_codec.has_weighted_sums and not self.has_genes
        repair = ConstraintRepair(encoder) if self.constraints and can_repair else None
        return OffspringQueue(encoder, fitter, guards_lowest_error, repair)

    def _create_fitter(self, settings: Settings, loss: Loss) -> ConstantFitter:
        data, options = self.data, self.options
        is_requested = options.fit_constants or options.linear_scaling
        return (GeneConstantFitter if self.has_genes else ConstantFitter)(
            self.pset, data.X, data.y, steps=settings.fitting_step_count, linear_scaling=settings.linear_scaling,
            guard=settings.guard, whole_numbers=bool(options.fit_constants), metric=loss, sample_weight=data.weights,
            max_rows=MAX_FITTING_ROW_COUNT if is_requested else DEFAULT_FITTING_ROW_COUNT,
            domain=None if data.domain is None else (data.domain[0], data.domain[1]),
        )  # fmt: skip
