"""`ConstantFitter`: least squares as an operator on DEAP's trees."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.least_squares import Fitter, build_consecutive_groups
from ..fitting.losses import LossLike, resolve_loss
from ..machine.encoding import create_ephemeral_node, get_codec
from ..validation import check_count
from .individuals import set_nodes
from .weighted_sum_codec import Nodes, WeightedSumCodec

MAX_FITTING_ROW_COUNT = 4096
_RELATIVE_ROUNDOFF = 16 * np.finfo(float).eps
_IRLS_ITERATION_COUNT = 3
"""For a loss such as Cauchy's: how often the rows are reweighted and a single tree is refitted."""


class ConstantFitter:
    """Fits a tree's ephemeral constants to the data, in place. It can be registered as a mutation.

    The fitted tree uses only the nodes of ``pset``, so ``gp.compile`` gives the fitted model. A tree that is not
    finite, or that the guard rejects, is left unchanged.

    Parameters
    ----------
    pset : gp.PrimitiveSet
    X : array-like of shape (rows, inputs), or (rows,) for one input
    y : array-like of shape (rows,)
    steps : int
        The number of Levenberg-Marquardt steps. With 0, only the weights of ``linear_scaling`` are fitted.
    linear_scaling : bool
        Give each term of the tree's outermost sum its least-squares weight, and add an intercept if one is
        needed. This is skipped if ``pset`` has no sum, no product or no float constant.
    guard : bool
        Reject any step that could put a pole within the ranges of ``X`` or the ``domain``.
    whole_numbers : bool
        Also fit the ephemeral constants that are drawn as integers, which then become floats.
    metric : str or Loss
        With "cauchy" and "mae", rows with large residuals get lower weights.
    max_rows : int
        If ``X`` has more rows, a fixed sample of this size is used.
    tolerance : float
        Stop once a step reduces the squared error by less than this fraction.
    sample_weight, domain
        As in `register`.
    """

    def __init__(
        self, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike, *, steps: int = 8, linear_scaling: bool = True,
        guard: bool = True, whole_numbers: bool = False, metric: LossLike = "mse",
        max_rows: int = MAX_FITTING_ROW_COUNT, tolerance: float = 1e-3, sample_weight: ArrayLike | None = None,
        domain: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:  # fmt: skip
        check_count("steps", steps, 0)
        check_count("max_rows", max_rows, 1)
        self.steps = int(steps)
        self.linear_scaling = linear_scaling
        self.whole_numbers = whole_numbers
        self.loss = resolve_loss(metric)
        self.tolerance = float(tolerance)
        self._sum_codec = WeightedSumCodec(pset)
        data = self.loss.prepare_data(Dataset.from_user_data(X, y, self._sum_codec.codec.names, sample_weight, domain))
        self._fitter = Fitter(data.sample(max_rows), bool(guard))

    def __call__(self, individual: gp.PrimitiveTree) -> tuple[gp.PrimitiveTree]:
        self.many([individual])
        return (individual,)

    @np.errstate(all="ignore")
    def many(self, individuals: Sequence[gp.PrimitiveTree]) -> None:
        """Fit ``individuals`` in one batch, which is several times faster than one call for each."""
        if get_codec(self._sum_codec.pset) is not self._sum_codec.codec:
            self._sum_codec = WeightedSumCodec(self._sum_codec.pset)
        # All individuals use the row weights that are computed from the residuals of the best one.
        for _ in range(_IRLS_ITERATION_COUNT if self.loss.reweighs and len(individuals) == 1 else 1):
            if self.loss.reweighs and individuals:
                programs = self._sum_codec.codec.to_programs(individuals)
                data = self._fitter.data
                best_index = int(self.loss.compute_errors(programs, data).argmin())
                self._fitter.set_weights(
                    self.loss.compute_fitting_weights(programs.slice_trees(best_index, best_index + 1), data)
                )
            self._fit_batch(individuals)

    def _fit_batch(self, individuals: Sequence[gp.PrimitiveTree]) -> None:
        sum_codec = self._sum_codec
        fits_weights = bool(self.linear_scaling and sum_codec.has_weighted_sums)
        ephemerals = sum_codec.ephemerals if self.whole_numbers else sum_codec.fractional_ephemerals
        tunable_classes = set(ephemerals) if self.steps else set()
        if not individuals or not (fits_weights or tunable_classes):
            return
        genomes = [sum_codec.split_terms(tree)[0] if fits_weights else [list(tree)] for tree in individuals]
        genes = list(chain.from_iterable(genomes))
        nodes: Nodes = list(chain.from_iterable(genes))
        programs = sum_codec.codec.to_programs(genes, keep_intermediates=True)
        free_mask = np.fromiter(map(tunable_classes.__contains__, map(type, nodes)), bool, len(nodes))
        groups = build_consecutive_groups(list(map(len, genomes)))
        losses, weights = self._fitter.fit(
            programs, groups, self.steps, free_mask=free_mask, linear=fits_weights, tolerance=self.tolerance
        )
        if fits_weights:
            self._fitter.drop_insignificant_intercepts(programs, groups, losses, weights)
            # Round-off in a weight of 1 would make an exact tree inexact.
            is_integer = abs(weights - weights.round()) <= _RELATIVE_ROUNDOFF * abs(weights)
            weights = np.where(is_integer, weights.round(), weights)

        # Clones share their nodes, so each fitted constant needs a new node.
        for index, value in zip(np.flatnonzero(free_mask).tolist(), programs.values[:-1][free_mask].tolist()):
            nodes[index] = create_ephemeral_node(type(nodes[index]), value)
        ends = programs.ends.tolist()
        fitted_genes = (nodes[start:end] for start, end in zip([0, *ends], ends))
        finite_mask = np.isfinite(losses) & np.isfinite(weights).all(axis=1)
        for individual, genome, is_finite, row in zip(individuals, genomes, finite_mask, weights.tolist()):
            terms: list[Any] = [next(fitted_genes) for _ in genome]
            if is_finite:
                set_nodes(
                    individual, sum_codec.build_weighted_sum(row[0], row[1:], terms) if fits_weights else terms[0]
                )
