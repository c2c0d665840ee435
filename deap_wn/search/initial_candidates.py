"""The first candidates of a template, from a global search for its parameters."""

from contextlib import suppress
from operator import attrgetter

import numpy as np

from ..fitting.form_search import search_form_constants
from ..machine.programs import Programs
from ..machine.tokens import Input, Tokens, build_weighted_sum
from ..problem.candidate import Candidate
from ..problem.template import Slot
from .level_selection import select_levels
from .parameter_fitting import ParameterFitter
from .redundant_parameters import remove_redundant_parameters

RESTARTED_LEVEL_COUNT = 8
"""This many of the worst fitted levels get a separate search for initial values."""
PLACEHOLDER = 0.5
"""A value that marks a parameter of a new expression until it is fitted."""


def create_linear_expression(slot: Slot, intercept: float, slope: float) -> Tokens:
    return build_weighted_sum(intercept, [slope] * slot.arity, [(Input(column),) for column in range(slot.arity)])


def create_initial_candidates(fitter: ParameterFitter, rng: np.random.Generator) -> list[Candidate]:
    """Return the best fit with a constant in each slot and, for a user's form, the best with a linear function."""
    problem = fitter.problem
    template = problem.template
    if template.is_free:
        constant = Candidate.from_template(template, {template.slots[0]: (fitter.data.mean,)}, "retained")
        return [select_levels(fitter, constant, changes_structure=True).candidate]
    skeletons = []
    for slope in (0.0, PLACEHOLDER) if template.slots else (0.0,):
        expressions = {slot: create_linear_expression(slot, PLACEHOLDER, slope) for slot in template.slots}
        skeletons.append(Candidate.from_template(template, expressions, "retained"))
    skeletons = [skeleton for skeleton in skeletons if skeleton.uses_all_parameters]
    node_count = skeletons[0].formula.node_count
    if node_count > problem.max_size:
        raise ValueError(f"form needs {node_count} nodes, but max_size is {problem.max_size}.")

    candidates = []
    errors = []
    for skeleton in skeletons:
        try:
            candidate = search_parameters(fitter, skeleton, rng, includes_expressions=True)
        except ValueError as error:
            errors.append(error)
            continue
        if template.slots:
            candidate = remove_redundant_parameters(problem, candidate)
        if problem.levels:
            candidate = _select_initial_levels(fitter, candidate, rng)
        elif fitter.loss.reweighs:
            candidate = fitter.fit(candidate)  # The global search minimises the squared error.
        candidates.append(candidate)
    candidates = [candidate for candidate in candidates if candidate.formula.node_count <= problem.max_size]
    if not candidates:
        raise errors[0]
    return candidates


def search_parameters(
    fitter: ParameterFitter, candidate: Candidate, rng: np.random.Generator, includes_expressions: bool
) -> Candidate:
    """Return ``candidate`` with the globally best shared values of its named parameters, or of all of them."""
    template = fitter.problem.template
    formula = candidate.formula.pool_levels()
    searched_count = len(formula.values if includes_expressions else candidate.outer.values)
    form = formula.fix_parameters(np.arange(len(formula.values)) >= searched_count).form
    initial_values = template.get_initial_values(form.constants)
    bounds = template.get_bounds(form.constants)
    values = formula.flat_values
    values[:searched_count] = search_form_constants(form, fitter.data, initial_values, bounds, rng)
    return candidate.replace_parameters(formula.replace_values(values))


def _select_initial_levels(fitter: ParameterFitter, pooled: Candidate, rng: np.random.Generator) -> Candidate:
    """Return the best of the selections that start with all the parameters shared, and with none.

    The first alone would not suffice: the best single peak through the peaks of several levels is near none of them.
    """
    problem = fitter.problem
    data = fitter.data
    form = pooled.formula.form
    bounds = problem.template.get_bounds(form.constants)
    fits = [select_levels(fitter, pooled, changes_structure=False)]
    for column, levels in problem.levels.items():
        formula = fits[0].candidate.formula.replace_columns([column] * len(form.constants), problem.levels)
        separate = fitter.fit(pooled.replace_parameters(formula))
        codes = data.X[:, column].astype(int)
        values = np.reshape(separate.formula.values, (-1, len(levels)))
        squared_errors = np.square(
            (Programs.from_tokens([separate.formula.tokens]).predict(data.X)[0] - data.y) / data.unit
        )
        for code in np.argsort(-np.bincount(codes, squared_errors) / np.bincount(codes))[:RESTARTED_LEVEL_COUNT]:
            with suppress(ValueError):  # The level has fewer rows than the form has parameters.
                level_data = data.select_rows(np.flatnonzero(codes == code))
                values[:, code] = search_form_constants(form, level_data, values[:, code].copy(), bounds, rng)
        fits.append(select_levels(fitter, separate.replace_values(values.ravel()), changes_structure=False))
    return min(fits, key=attrgetter("value")).candidate
