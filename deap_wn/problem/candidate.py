"""`Candidate`: a template with values for its parameters and an expression for each slot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ..formulas.forms import Form, generate_constant_names
from ..machine.tokens import Input, Token, Tokens, apply_primitive, fold_tree, substitute_inputs
from ..validation import Levels
from .parametric import ParametricFormula
from .template import Slot, Template

Origin = Literal["search", "retained", "user"]
"""Candidates that are "retained", as in a warm start, or given by the "user" must stay available for selection."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """The form of ``outer`` is the template's. The inputs of each of the ``expressions`` are its slot's arguments."""

    outer: ParametricFormula
    expressions: Mapping[Slot, ParametricFormula]
    origin: Origin = "search"

    @classmethod
    def from_template(cls, template: Template, expressions: Mapping[Slot, Tokens], origin: Origin) -> Candidate:
        """Create a candidate whose named parameters are 0."""
        outer = ParametricFormula.from_form(template.form, np.zeros(len(template.form.constants)))
        formulas = {
            slot: ParametricFormula.from_tokens(tokens, template.get_argument_names(slot))
            for slot, tokens in expressions.items()
        }
        return cls(outer, formulas, origin)

    @cached_property
    def formula(self) -> ParametricFormula:
        """The instantiated template. Its parameters are the named ones, followed by those of each expression."""
        form = self.outer.form
        used_names = form.inputs + form.constants
        columns = self.outer.columns
        values = self.outer.values
        parameter_nodes: dict[Slot, list[Tokens]] = {}
        for slot, expression in self.expressions.items():
            first_index = len(form.inputs) + len(values)
            parameter_nodes[slot] = [(Input(first_index + offset),) for offset in range(len(expression.values))]
            columns += expression.columns
            values += expression.values

        def visit_node(token: Token, arguments: list[Tokens]) -> Tokens:
            if isinstance(token, Slot):
                return substitute_inputs(self.expressions[token].form.tokens, [*arguments, *parameter_nodes[token]])
            return sum(arguments, (token,))

        names = form.constants + generate_constant_names(len(values) - len(form.constants), used_names)
        return ParametricFormula(Form(fold_tree(form.tokens, visit_node), form.inputs, names), columns, values)

    @property
    def uses_all_parameters(self) -> bool:
        """False if a parameter occurs only in an argument that its slot's expression ignores."""
        form = self.formula.form
        return len(set(form.occurrences.values())) == len(form.constants)

    def replace_expression(self, slot: Slot, expression: ParametricFormula) -> Candidate:
        return replace(self, expressions={**self.expressions, slot: expression})

    def map_expressions(self, transform: Callable[[ParametricFormula], ParametricFormula]) -> Candidate:
        expressions = {slot: transform(expression) for slot, expression in self.expressions.items()}
        return replace(self, expressions=expressions)

    def replace_parameters(self, formula: ParametricFormula) -> Candidate:
        """Take the level columns and the values of ``formula``, which has the parameters of `formula`."""
        parts = []
        end = 0
        for part in (self.outer, *self.expressions.values()):
            start, end = end, end + len(part.values)
            parts.append(ParametricFormula(part.form, formula.columns[start:end], formula.values[start:end]))
        return replace(self, outer=parts[0], expressions=dict(zip(self.expressions, parts[1:])))

    def replace_values(self, flat_values: np.ndarray) -> Candidate:
        return self.replace_parameters(self.formula.replace_values(flat_values))

    def convert_levels(self, old_levels: Levels, new_levels: Levels) -> Candidate:
        return self.replace_parameters(self.formula.convert_levels(old_levels, new_levels))

    def expand_calls(self, slot: Slot) -> tuple[list[list[Tokens]], Form]:
        """Return the arguments of each call of ``slot``, and the formula with a constant added to each call."""
        calls: list[list[Tokens]] = []
        inputs = self.outer.form.inputs

        def visit_node(token: Token, subtrees: list[tuple[Tokens, Tokens]]) -> tuple[Tokens, Tokens]:
            arguments = [subtree[0] for subtree in subtrees]
            shifted_arguments = [subtree[1] for subtree in subtrees]
            if not isinstance(token, Slot):
                return sum(arguments, (token,)), sum(shifted_arguments, (token,))
            expression = self.expressions[token]
            parameter_trees = expression.parameter_trees
            shifted_value = substitute_inputs(expression.form.tokens, [*shifted_arguments, *parameter_trees])
            if token is slot:
                shifted_value = apply_primitive("add", shifted_value, (Input(len(inputs) + len(calls)),))
                calls.append(arguments)
            return substitute_inputs(expression.form.tokens, [*arguments, *parameter_trees]), shifted_value

        shifted_tokens = fold_tree(self.outer.tokens, visit_node)[1]
        return calls, Form(shifted_tokens, inputs, generate_constant_names(len(calls), inputs))


def count_template_nodes(template: Template) -> int:
    """Return the size of the template with a number in each slot."""
    return Candidate.from_template(template, dict.fromkeys(template.slots, (1.0,)), "search").formula.node_count
