"""From fitted candidates to the final front."""

from collections.abc import Iterator, Sequence

from ..machine.programs import Programs
from ..objectives.criterion import Criterion
from ..objectives.guard import may_have_poles
from ..problem.candidate import Candidate
from ..problem.problem import Problem
from .output_range import enforce_output_range
from .protection import CandidateProtector
from .ridge import propose_ridge_formula
from .selection import Member, Selection, select_front


def postprocess_candidates(problem: Problem, criterion: Criterion, candidates: Sequence[Candidate]) -> Selection:
    """Protect the candidates for new rows, and select the front and its default model."""
    members = list(protect_candidates(problem, criterion, candidates))
    if not members:
        raise ValueError(f"max_size is {problem.max_size}, which leaves no nodes for the clamps of output_range.")
    selection = select_front(problem, criterion, members)
    if not problem.is_identity:
        return selection
    pick_wn_score = selection.front.scores["wn"][selection.pick_index]
    ridge_formula = propose_ridge_formula(criterion, selection.pick.formula.tokens, pick_wn_score, problem.max_size)
    if ridge_formula is None:
        return selection
    ridge_candidate = Candidate.from_template(problem.template, {problem.template.slots[0]: ridge_formula}, "search")
    ridge_members = list(protect_candidates(problem, criterion, [ridge_candidate]))
    return select_front(problem, criterion, [*ridge_members, *selection.members], 0) if ridge_members else selection


def protect_candidates(problem: Problem, criterion: Criterion, candidates: Sequence[Candidate]) -> Iterator[Member]:
    """Yield the protected form of each candidate, unless that exceeds ``max_size``.

    A formula gets only the protections that add no nodes if it has a pole that the search accepted, which a clamp
    would cut, or if it must be retained and would be too large. It gets none if they prevent the proof of a constraint.
    """
    box = criterion.data.box
    protector = CandidateProtector(problem, criterion.data)
    formulas = [problem.instantiate_candidate(candidate).tokens for candidate in candidates]
    has_poles = may_have_poles(Programs.from_tokens(formulas, keep_intermediates=True), box) & problem.template.is_free
    for candidate, normalized_error, has_pole in zip(
        candidates, criterion.compute_normalized_errors(formulas), has_poles
    ):
        member = protector.protect(candidate, 0.0 if has_pole else normalized_error)
        if candidate.origin != "search" and member.formula.node_count > problem.max_size:
            member = protector.protect(candidate, 0.0)
        if not criterion.satisfies_constraints(Programs.from_tokens([member.formula.tokens]))[0]:
            member = Member(candidate, enforce_output_range(candidate.formula, problem.constraints, box))
        if member.formula.node_count <= problem.max_size:
            yield member
