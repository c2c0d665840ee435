"""`CandidatePool`: the front of a backfitting search."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..evolution.selection import find_nondominated
from ..formulas.forms import mask_constants
from ..machine.programs import Programs
from ..objectives.criterion import Criterion
from ..objectives.guard import is_pole_free
from ..objectives.penalties import PRICES, ModelBatch, compute_node_penalty, poles, size
from ..problem.candidate import Candidate, count_template_nodes
from ..problem.linearization import evaluate_arguments
from ..problem.parametric import ParametricFormula
from ..problem.problem import Problem
from .initial_candidates import create_linear_expression
from .parameter_fitting import find_rounded_parameters
from .selection import Member, score_formulas, select_front

MIN_IMPROVEMENT = 1.0
"""In the criterion's units."""


def create_template_criterion(problem: Problem) -> Criterion:
    """Return the criterion without penalties for the nodes of a user's form, or for its poles."""
    template = problem.template
    if template.is_free:
        return problem.criterion
    template_size = count_template_nodes(template)

    def compute_size_penalty(models: ModelBatch) -> np.ndarray:
        node_penalty = compute_node_penalty(len(models.data), models.is_unguided)
        added_sizes = models.programs.sizes - template_size
        initial_node_counts = np.minimum(added_sizes, PRICES.initial_node_count * len(template.slots))
        return node_penalty * added_sizes + max(PRICES.node - node_penalty, 0.0) * initial_node_counts

    other_penalties = [penalty for penalty in problem.criterion.penalties if penalty not in (size, poles)]
    return replace(problem.criterion, penalties=[compute_size_penalty, *other_penalties])


class CandidatePool:
    """An immutable set of fitted candidates that are nondominated under one criterion.

    Attributes
    ----------
    best : Candidate
    candidates : list of Candidate
        ``best``, and then the others in ascending order of the criterion.
    by_error : list of Candidate
        Those that are nondominated in error and size, in ascending order of error.
    """

    def __init__(self, problem: Problem, criterion: Criterion, candidates: Iterable[Candidate]) -> None:
        self.problem = problem
        self.criterion = criterion
        members = [Member(candidate, problem.instantiate_candidate(candidate)) for candidate in candidates]
        selection = select_front(problem, criterion, self._select_distinct(members))
        if not selection.members:
            raise ValueError(_describe_failure(problem))
        self.best = selection.pick.candidate
        ranked = [selection.members[index].candidate for index in np.argsort(selection.values, kind="stable")]
        self.candidates = [self.best, *(candidate for candidate in ranked if candidate is not self.best)]
        scores = selection.front.scores
        nondominated_indices = find_nondominated(np.column_stack([scores["error"], scores["size"]]))
        self.by_error = [selection.members[index].candidate for index in nondominated_indices]

    def merge(self, candidates: Iterable[Candidate]) -> CandidatePool:
        return CandidatePool(self.problem, self.criterion, [*candidates, *self.candidates])

    @property
    def is_exact(self) -> bool:
        formula = self.problem.instantiate_candidate(self.best)
        return bool(self.criterion.compute_log_losses([formula.tokens])[0] <= self.criterion.exact_log_loss)

    def improves_on(self, candidate: Candidate) -> bool:
        formulas = [self.problem.instantiate_candidate(self.best), self.problem.instantiate_candidate(candidate)]
        best_value, other_value = score_formulas(self.problem, self.criterion, formulas, is_exhaustive=True)[1]
        return bool(best_value < other_value - MIN_IMPROVEMENT)

    def _select_distinct(self, members: Sequence[Member]) -> list[Member]:
        """Of the members that differ only in their values, keep the best by AIC. Prefer those that add no pole."""
        log_losses = self.criterion.compute_log_losses([member.formula.tokens for member in members])
        parameter_counts = np.array(
            [np.count_nonzero(~find_rounded_parameters(member.candidate)) for member in members]
        )
        valid: dict[object, Member] = {}
        invalid: dict[object, Member] = {}
        for index in np.argsort(len(self.criterion.data) * log_losses + 2 * parameter_counts, kind="stable"):
            member = members[index]
            key = mask_constants(member.candidate.formula.tokens)
            if key not in valid:
                (invalid if self._adds_pole(member.candidate) else valid).setdefault(key, member)
        return list((valid or invalid).values())

    def _adds_pole(self, candidate: Candidate) -> bool:
        """Whether the expressions bring a pole into a user's form. In a free template, poles are penalised instead."""
        template = self.problem.template
        data = self.criterion.data
        if template.is_free or not template.slots or is_pole_free(candidate.formula.tokens, data.box):
            return False
        flat_candidate = candidate
        for slot, expression in candidate.expressions.items():
            rows, box = evaluate_arguments(candidate, slot, data)
            tokens, groups = expression.split_level_parameters(self.problem.levels)
            if not is_pole_free(tokens, groups.append_constant_ranges(box)):
                return True
            median = float(np.median(Programs.from_tokens([expression.median_tokens]).predict(rows)))
            flat_tokens = create_linear_expression(slot, median, np.finfo(float).tiny)
            flat_expression = ParametricFormula.from_tokens(flat_tokens, expression.form.inputs)
            flat_candidate = flat_candidate.replace_expression(slot, flat_expression)
        return is_pole_free(flat_candidate.formula.tokens, data.box)


def _describe_failure(problem: Problem) -> str:
    form = problem.template.form
    if problem.constraints:
        return (
            f"No least-squares fit of {form} could be proved to satisfy monotonic_cst. Check its signs against the "
            "data, or leave the constrained inputs to an unknown function of the form."
        )
    return f"No values of the constants were found that make {form} finite on every row."
