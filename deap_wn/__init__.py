"""Symbolic regression for DEAP whose formulas interpolate and extrapolate safely."""

from importlib import import_module
from typing import Any

from . import functions
from .evolution.constants import ConstantFitter
from .evolution.front import Front
from .evolution.guided import moves
from .evolution.guided.mutation import mutGuided
from .evolution.individual_encoder import CriterionObjective
from .evolution.individuals import WNFitness
from .evolution.islands import eaIslands
from .evolution.loop import eaFront
from .evolution.noise_choice import choose_noise
from .evolution.parent_selection import selCriterion
from .evolution.registration import register
from .evolution.selection import selAFPO, selBinnedFront
from .evolution.statistics import objective_statistics
from .evolution.subtree_mutation import mutGrow
from .evolution.tidier import Tidier
from .fitting.losses import FAILED, Loss, RelativeLoss
from .formulas.latex_tables import latex_constants
from .formulas.model import Model
from .formulas.parsing import parse
from .machine.evaluation import predict
from .machine.sets import _uniform as uniform
from .machine.sets import primitive_report, primitive_set
from .objectives import penalties
from .objectives.age import age, inherit_age
from .objectives.constraints import Constraint
from .objectives.error import ErrorObjective
from .objectives.guard import PoleGuard
from .objectives.ideal import ideal_wn_score
from .objectives.wn import wn_angles, wn_score
from .objectives.wn_objective import WNObjective
from .serialization.pickles import unpickle

# Register the names that unversioned pickles need. Python 3.15 may defer an import statement, but never this call.
import_module(".migration", __name__)

# Pickles refer to these functions, and must use their public paths.
for _name, _function in {"uniform": uniform, "unpickle": unpickle}.items():
    _function.__module__ = __name__
    _function.__qualname__ = _name

# These need scikit-learn or matplotlib, which take longer to import than the rest of the package.
_LAZY_EXPORTS = {
    "EFSRegressor": ".regressors.efs",
    "FFXRegressor": ".regressors.ffx",
    "FormulaRegressor": ".regressors.formula",
    "MultiGeneRegressor": ".regressors.multigene",
    "GeneEvaluator": ".evolution.gene_evaluator",
    "cxGenes": ".evolution.genes",
    "genGenes": ".evolution.genes",
    "mutGene": ".evolution.genes",
    "WNRegressor": ".regressors.wn",
    "plot_fit": ".plots",
    "plot_front": ".plots",
    "plot_history": ".plots",
    "plot_tree": ".plots",
    "plot_wn": ".plots",
}

__all__ = [
    "FAILED",
    "ConstantFitter",
    "Constraint",
    "CriterionObjective",
    "ErrorObjective",
    "Front",
    "Loss",
    "Model",
    "PoleGuard",
    "RelativeLoss",
    "Tidier",
    "WNFitness",
    "WNObjective",
    "age",
    "choose_noise",
    "eaFront",
    "eaIslands",
    "functions",
    "ideal_wn_score",
    "inherit_age",
    "latex_constants",
    "moves",
    "mutGrow",
    "mutGuided",
    "objective_statistics",
    "parse",
    "penalties",
    "predict",
    "primitive_report",
    "primitive_set",
    "register",
    "selAFPO",
    "selBinnedFront",
    "selCriterion",
    "uniform",
    "unpickle",
    "wn_angles",
    "wn_score",
    *_LAZY_EXPORTS,
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
