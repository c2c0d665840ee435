"""`FormFitter`: the least-squares solver, applied to a form from many starting points at once."""

from typing import NamedTuple

import numpy as np

from ..formulas.forms import Form
from ..machine.programs import Programs
from ..machine.tokens import Input, Token, Tokens, apply_primitive, fold_tree, get_built_in_label
from .dataset import Dataset
from .least_squares import Fitter, ParameterConstraints
from .sensitivity import REDUNDANCY_TOLERANCE

Terms = dict[int | None, Tokens]
"""A sum. It maps the index of each linear constant to the term that it multiplies, and None to the remainder."""

_ONE: Tokens = (1.0,)


class RankedFits(NamedTuple):
    """Values for a form's constants, one fit per row, in order of increasing loss."""

    values: np.ndarray
    losses: np.ndarray
    """Mean squared errors, divided by the square of `Dataset.unit`."""

    @classmethod
    def from_unsorted(cls, values: np.ndarray, losses: np.ndarray) -> RankedFits:
        """Sort the fits by loss, and drop those whose loss is not finite."""
        order = np.argsort(losses, kind="stable")[: np.count_nonzero(np.isfinite(losses))]
        return cls(values[order], losses[order])


def split_linear_terms(form: Form, linear_indices: set[int]) -> Terms | None:
    """Split ``form`` into terms whose coefficients are ``linear_indices``; None if it is not linear in all of them."""

    def visit(token: Token, arguments: list[Terms | None]) -> Terms | None:
        sums = [argument for argument in arguments if argument is not None]
        if isinstance(token, Input):
            constant_index = token.column - len(form.inputs)
            if constant_index in linear_indices:
                return {constant_index: _ONE}
        if len(sums) < len(arguments):
            return None
        has_no_coefficient = [list(terms) == [None] for terms in sums]
        if all(has_no_coefficient):
            return {None: sum((terms[None] for terms in sums), (token,))}
        name = get_built_in_label(token)
        a, b = sums[0], sums[-1]
        if name in ("neg", "sub"):
            b = {key: apply_primitive("neg", term) for key, term in b.items()}
        if name in ("add", "sub"):
            return a | b | {key: apply_primitive("add", a[key], b[key]) for key in a if key in b}
        if name in ("mul", "div") and has_no_coefficient[1]:
            return {key: apply_primitive(name, term, b[None]) for key, term in a.items()}
        if name == "mul" and has_no_coefficient[0]:
            return {key: apply_primitive(name, a[None], term) for key, term in b.items()}
        return b if name == "neg" else None

    return fold_tree(form.tokens, visit)


def find_linear_constants(form: Form, candidates: list[int]) -> set[int]:
    """Return a subset of the constant indices ``candidates`` in which ``form`` is jointly linear."""
    terms_by_index = {index: terms for index in candidates if (terms := split_linear_terms(form, {index}))}
    linear_indices: set[int] = set()
    # In a*(x - b), prefer a: it leaves the smallest remainder without a coefficient.
    for index in sorted(terms_by_index, key=lambda index: len(terms_by_index[index].get(None, ()))):
        if split_linear_terms(form, linear_indices | {index}):
            linear_indices.add(index)
    return linear_indices


class FormFitter:
    """Finds the local optimum for each starting point.

    ``bounds`` has shape (2, n_constants). The starting values and bounds of ``linear_indices`` are ignored.
    """

    def __init__(self, form: Form, linear_indices: set[int], bounds: np.ndarray, unit: float) -> None:
        self.linear_indices = sorted(linear_indices)
        self.unit = unit
        terms = split_linear_terms(form, linear_indices) or {}
        remainder = [apply_primitive("div", terms[None], (unit,))] if None in terms else []
        linear_terms = [apply_primitive("mul", _ONE, terms[index]) for index in self.linear_indices]
        trees = [form._replace(tokens=tree) for tree in remainder + linear_terms]
        self._group = Programs.from_tokens([tree.substitute_constants(np.zeros(len(form.constants))) for tree in trees])
        self._factor_nodes = (self._group.root_indices + 1)[len(remainder) :]
        occurrences = form._replace(tokens=sum((tree.tokens for tree in trees), ())).occurrences
        self._node_indices = list(occurrences)
        self._constant_indices = list(occurrences.values())
        tie_indices = np.array([self._constant_indices.index(index) for index in self._constant_indices], np.int64)
        low, high = np.ascontiguousarray(bounds[:, self._constant_indices])
        self._constraints = ParameterConstraints(tie_indices, low, high, unweighted_count=len(remainder))

    @property
    def nonlinear_occurrence_count(self) -> int:
        """The number of occurrences of nonlinear constants in all the terms."""
        return len(self._node_indices)

    def create_solver(self, data: Dataset) -> Fitter:
        return Fitter(
            Dataset(data.X, data.y / self.unit, data.weights),
            constant_tolerance=REDUNDANCY_TOLERANCE,
            dependence_tolerance=REDUNDANCY_TOLERANCE,
        )

    def __call__(self, solver: Fitter, starts: np.ndarray, max_steps: int, tolerance: float) -> RankedFits:
        """Take at most ``max_steps`` steps from each row of ``starts``; see `Fitter.fit`."""
        start_count = len(starts)
        if start_count == 0:
            return RankedFits(starts, np.empty(0))
        group = self._group
        node_count = len(group.symbols)
        unweighted_count = self._constraints.unweighted_count

        # The programs are one copy of the group per starting point. ``values`` is a view of their node values.
        flat_values = np.append(np.tile(group.values[:-1], start_count), 1.0)
        values = flat_values[:-1].reshape(start_count, node_count)
        values[:, self._node_indices] = starts[:, self._constant_indices]
        free_mask = np.zeros((start_count, node_count), bool)
        free_mask[:, self._node_indices] = True
        ends = (group.ends + node_count * np.arange(start_count)[:, None]).ravel()
        programs = Programs(
            np.tile(group.symbols, start_count), flat_values, ends, group.foreign, keep_intermediates=True
        )

        # Normalise each term, since the square of exp(k*year) or of a length in metres could overflow or underflow.
        max_magnitudes = np.abs(programs.predict(solver.data.X)).max(axis=1).reshape(start_count, -1)
        factors = 1 / np.maximum(max_magnitudes[:, unweighted_count:], np.finfo(float).tiny)
        values[:, self._factor_nodes] = factors

        losses, weights = solver.fit(
            programs, np.arange(len(ends)).reshape(start_count, -1), max_steps,
            free_mask=free_mask.ravel(), intercept=False, tolerance=tolerance, constraints=self._constraints,
        )  # fmt: skip
        fitted = starts.copy()
        fitted[:, self._constant_indices] = values[:, self._node_indices]
        fitted[:, self.linear_indices] = self.unit * factors * weights[:, 1 + unweighted_count :]
        return RankedFits.from_unsorted(fitted, np.where(np.isfinite(fitted).all(axis=1), losses, np.inf))
