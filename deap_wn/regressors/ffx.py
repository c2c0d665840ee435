"""`FFXRegressor`: Fast Function Extraction."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..evolution.selection import find_nondominated
from ..interrupts import defer_interrupt, stop_on_interrupt
from ..machine.tokens import Tokens
from ..validation import check_choice, check_count
from .ffx_bases import FAMILIES, create_product_bases, create_univariate_bases
from .ffx_path import PathModel
from .ffx_screening import fit_screened_path
from .sum_regressor import SumRegressor
from .training_set import TrainingSet

# Fewer families give smaller models, and the front needs those too.
FAMILY_COMBINATIONS = ((), ("powers", "functions"), ("hinges",), FAMILIES)


class FFXRegressor(SumRegressor):
    """Fast Function Extraction (McConaghy, 2011): elastic-net paths over many simple bases.

    It is deterministic. For several combinations of `families`, it fits the bases of one input, then
    the selected ones with their products, each as a sum and as a quotient of sums. `front_` holds the
    models that are nondominated in error and number of bases. `model_` is the one with the lowest
    estimated prediction error, and ``front_.best()`` the most accurate on the training rows. No model
    has a pole within the training ranges. Ctrl-C keeps the completed paths.

    Parameters
    ----------
    families : sequence of {"powers", "functions", "hinges"}, default=all three
        The bases other than the inputs themselves: the powers -1, -1/2 and 1/2; absolute values and
        logarithms; and ``max(0, x - t)`` and ``max(0, t - x)`` at five thresholds.
    max_products : int, default=200
        Products of two bases to try on each path; 0 for none.
    rational : bool, default=True
        Also fit quotients of two sums.
    max_bases : int, default=250
        The maximum number of bases in a model.
    """

    def __init__(
        self, *, families: Sequence[str] = FAMILIES, max_products: int = 200,
        rational: bool = True, max_bases: int = 250,
    ) -> None:  # fmt: skip
        self.families = families
        self.max_products = max_products
        self.rational = rational
        self.max_bases = max_bases

    def _check_parameters(self) -> None:
        if isinstance(self.families, str):
            raise ValueError(f"families must be a list of names, such as ['hinges']; got {self.families!r}.")
        for family in self.families:
            check_choice("Each item of families", family, FAMILIES)
        check_count("max_products", self.max_products, 0)
        check_choice("rational", self.rational, (True, False))
        check_count("max_bases", self.max_bases, 1)

    def _search_formulas(self, data: TrainingSet) -> list[Tokens]:
        models: list[PathModel] = []
        with stop_on_interrupt(), np.errstate(all="ignore"):
            for model in self._generate_models(data):
                models.append(model)
        with defer_interrupt():
            front_indices = find_nondominated(
                np.reshape([(model.error, model.basis_count) for model in models], (-1, 2))
            )
            return [data.mean_model, *(models[index].to_tokens() for index in front_indices)]

    def _generate_models(self, data: TrainingSet) -> Iterator[PathModel]:
        requested = (
            tuple(name for name in combination if name in self.families) for combination in FAMILY_COMBINATIONS
        )
        for families in dict.fromkeys(requested):
            bases = create_univariate_bases(data.X, families)
            if not bases:
                return
            inputs = list(create_univariate_bases(data.X, ()))
            for rational in (False, True) if self.rational else (False,):
                univariate_path = fit_screened_path(list(bases), data, rational, self.max_bases)
                yield from univariate_path.models
                # An input with no marginal effect may have one in a product, as in x0 * x1 about the origin.
                factors = list(dict.fromkeys(univariate_path.active_bases + inputs))
                if product_bases := create_product_bases(factors, bases, self.max_products):
                    yield from fit_screened_path(factors + product_bases, data, rational, self.max_bases).models
