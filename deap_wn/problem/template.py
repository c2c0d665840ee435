"""`Template`: the known part of a formula, such as ``p*exp(-E/T)*f(v)``. A free search has ``f(x0, ..., xn)``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

import numpy as np

from ..formulas.forms import Form
from ..formulas.parsing import find_calls, resolve_function_name
from ..machine.tokens import Input, Tokens, find_subtree_end
from ..primitives.operation import Operation
from ..validation import Levels


class Slot(Operation):
    """An unknown function, for which the search must find an expression."""


def _raise_unfilled_slot(*_arguments: float) -> NoReturn:
    raise TypeError("An unknown function cannot be evaluated.")


@dataclass(frozen=True, eq=False)
class Template:
    """A form that may call slots. Its constants are the named parameters."""

    form: Form
    is_free: bool = False
    """Whether the user gave no form, so that the search may also change the complete formula."""
    level_names: tuple[str, ...] = ()
    """The inputs that have levels. A slot's model may have them as inputs too, so no argument is named like them."""
    initial_values: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def create_free(cls, names: Sequence[str], levels: Levels) -> Template:
        """Create the template that is one slot of all the numeric inputs."""
        arguments: Tokens = tuple(Input(column) for column in range(len(names)) if column not in levels) or (0.0,)
        slot = Slot("f", len(arguments), _raise_unfilled_slot)
        return cls(Form((slot, *arguments), tuple(names), ()), True, tuple(names[column] for column in levels))

    @classmethod
    def parse(cls, text: str, inputs: Sequence[str], levels: Levels, functions: Mapping[str, Operation]) -> Template:
        """Parse a form, in which a call of any name that is not in ``functions`` is a slot."""
        slots: dict[str, Operation] = {}
        for name, arity in find_calls(text):
            if resolve_function_name(name, functions) is None:
                slots.setdefault(name, Slot(name, arity, _raise_unfilled_slot))
        form = Form.parse(text, inputs, {**functions, **slots})
        for name in slots:
            if name in form.inputs + form.constants:
                kind = "an input" if name in form.inputs else "a constant"
                raise ValueError(
                    f"The form calls {name!r}, which is {kind}. Write a product with *, or rename the function."
                )
        return cls(form, level_names=tuple(inputs[column] for column in levels))

    @cached_property
    def slots(self) -> list[Slot]:
        return list(dict.fromkeys(token for token in self.form.tokens if isinstance(token, Slot)))

    @cached_property
    def call_count(self) -> int:
        return sum(isinstance(token, Slot) for token in self.form.tokens)

    def get_initial_values(self, parameter_names: Sequence[str]) -> np.ndarray:
        """Return NaN for a parameter that has no initial value."""
        return np.array([self.initial_values.get(name, np.nan) for name in parameter_names])

    def get_bounds(self, parameter_names: Sequence[str]) -> np.ndarray:
        """Return an array of shape (2, parameters)."""
        return np.reshape([self.bounds.get(name, (-np.inf, np.inf)) for name in parameter_names], (-1, 2)).T

    def find_argument_columns(self, slot: Slot) -> list[int | None]:
        """Return, for each argument of ``slot``, the column that it is in every call, or else None."""
        tokens = self.form.tokens
        arguments: list[set[Tokens]] = [set() for _ in range(slot.arity)]
        for call_index in (index for index, token in enumerate(tokens) if token is slot):
            end = call_index + 1
            for trees in arguments:
                start, end = end, find_subtree_end(tokens, end)
                trees.add(tokens[start:end])
        roots = [next(iter(trees))[0] if len(trees) == 1 else None for trees in arguments]
        return [root.column if isinstance(root, Input) else None for root in roots]

    def get_argument_names(self, slot: Slot) -> tuple[str, ...]:
        """Return the names of the arguments' columns if they all have one, and else u, or u0, u1 and so on."""
        columns = [column for column in self.find_argument_columns(slot) if column is not None]
        if len(set(columns)) == slot.arity:
            return tuple((self.form.inputs + self.form.constants)[column] for column in columns)
        suffixes = [""] if slot.arity == 1 else list(map(str, range(slot.arity)))
        prefix = "u"
        while any(prefix + suffix in self.level_names for suffix in suffixes):
            prefix += "u"
        return tuple(prefix + suffix for suffix in suffixes)
