"""`Model`: the formula type that every search and estimator returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..machine.encoding import get_codec
from ..machine.evaluation import get_thread_count
from ..machine.intervals import compute_proven_bounds
from ..machine.programs import Programs
from ..machine.sets import build_pset_from_operations
from ..machine.tokens import Input, Token, Tokens, check_tokens
from ..primitives.foreign import Foreign
from ..primitives.operation import Operation
from ..primitives.table import PUBLIC_BUILT_INS
from ..serialization import function_serialization
from ..serialization.pickles import VersionedPickleMixin
from ..validation import Level, check_count, validate_distinct_names, validate_inputs
from . import storage
from .groups import NO_GROUPS, Groups
from .infix import round_significant, to_infix
from .parsing import parse_tokens
from .simplification.display_form import (
    FULL_PRECISION_DIGITS,
    find_sufficient_digits,
    round_display_constants,
    to_display_form,
)
from .simplification.identities import simplify

if TYPE_CHECKING:
    import sympy

Functions = Mapping[str, Callable[..., Any]]


def compute_column_ranges(X: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum of each column, with shape (2, n_inputs)."""
    return np.array([X.min(axis=0), X.max(axis=0)])


def _get_user_primitives(tokens: Tokens) -> set[Foreign]:
    return {token for token in tokens if isinstance(token, Foreign)}


def _freeze_primitives(tokens: Tokens) -> Tokens:
    frozen = {primitive: primitive.freeze() for primitive in _get_user_primitives(tokens)}
    return tuple(frozen[token] if isinstance(token, Foreign) else token for token in tokens)


class Model(VersionedPickleMixin):
    """An immutable formula: a tree with its primitives and input names.

    A user primitive keeps the values that its globals, closure and other objects had when the model was created.

    Parameters
    ----------
    tree : gp.PrimitiveTree
    pset : gp.PrimitiveSet
    names : sequence of str, optional
        Labels for the inputs, which may be any text; by default the set's argument names.
    ranges : array-like of shape (2, n_inputs), optional
        The minimum and maximum training value of each input. `infix` and `latex` then omit protections
        that are inactive within these ranges.

    Attributes
    ----------
    tokens : tuple
        The tree in prefix order, as operations, inputs and floats. A constant that differs by level is expanded
        into conditionals on the index of the row's level in `levels`.
    """

    tokens: Tokens
    names: tuple[str, ...]
    ranges: np.ndarray | None

    def __init__(
        self, tree: gp.PrimitiveTree, pset: gp.PrimitiveSetTyped,
        names: Sequence[str] | None = None, ranges: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        codec = get_codec(pset)
        if names is not None and len(names) != len(codec.names):
            raise ValueError(f"The primitive set has {len(codec.names)} inputs, but there are {len(names)} names.")
        self._initialize(codec.to_tokens(tree), codec.names if names is None else names, ranges, pset)

    def _initialize(
        self, tokens: Tokens, names: Sequence[str], ranges: ArrayLike | None,
        pset: Any = None, rows: np.ndarray | None = None, groups: Groups = NO_GROUPS, target_std: float = 0.0,
    ) -> None:  # fmt: skip
        self._form = _freeze_primitives(tokens)
        self._groups = groups
        self._target_std = target_std
        self.tokens = groups.expand_constants(self._form, len(names)) if groups.constants else self._form
        check_tokens(self.tokens)
        self.names = validate_distinct_names(names)
        self._pset = pset
        self._rows = rows
        self.ranges = None if ranges is None else np.array(ranges, dtype=float)
        if self.ranges is not None and self.ranges.shape != (2, len(names)):
            raise ValueError(f"ranges must have shape (2, {len(names)}), not {self.ranges.shape}.")

    @classmethod
    def from_tokens(
        cls, tokens: Tokens, names: Sequence[str],
        ranges: ArrayLike | None = None, pset: gp.PrimitiveSetTyped | None = None, rows: np.ndarray | None = None,
        groups: Groups = NO_GROUPS, target_std: float = 0.0,
    ) -> Model:  # fmt: skip
        """Create a model from ``tokens`` in prefix order. A ``pset``, if given, must contain all their primitives.

        ``rows`` is the float64 training matrix, on which the number of displayed digits is determined lazily.
        It is neither copied nor stored with the model, and must not be modified. The rounding tolerance of a constant
        formula is relative to ``target_std``, the target's standard deviation. With ``groups``, ``tokens`` is the
        shared form.
        """
        model = cls.__new__(cls)
        model._initialize(tokens, names, ranges, pset, rows, groups, target_std)
        return model

    @classmethod
    def from_text(cls, text: str, names: Sequence[str]) -> Model:
        """Parse a formula such as ``"x1*x2/x3"`` in the inputs ``names``. It may use any built-in function."""
        leaves = {name: Input(column) for column, name in enumerate(validate_distinct_names(names))}
        return cls.from_tokens(parse_tokens(text, PUBLIC_BUILT_INS, leaves), names)

    @property
    def pset(self) -> gp.PrimitiveSetTyped:
        """The set that `tree` belongs to: the original one while its primitives are unchanged, or else a new one."""
        if self._pset is None or self._match_primitives(self._pset) is None:
            return self._frozen_pset
        return self._pset

    @cached_property
    def _frozen_pset(self) -> gp.PrimitiveSetTyped:
        operations = dict.fromkeys(token for token in self.tokens if isinstance(token, Operation))
        return build_pset_from_operations(list(operations), len(self.names))

    def _match_primitives(self, pset: gp.PrimitiveSetTyped) -> dict[Token, Token] | None:
        """Map each user primitive to its counterpart in ``pset``. Return None if one is missing or has changed."""
        operations = get_codec(pset).operations
        matches: dict[Token, Token] = {}
        for primitive in _get_user_primitives(self.tokens):
            candidate = operations.get(primitive.name)
            if not (isinstance(candidate, Foreign) and candidate.is_equivalent(primitive)):
                return None
            matches[primitive] = candidate
        return matches

    @property
    def tree(self) -> gp.PrimitiveTree:
        """A new DEAP tree, for ``gp.compile(model.tree, model.pset)`` or to seed a population."""
        pset = self.pset
        matches = self._match_primitives(pset) or {}
        return get_codec(pset).to_tree(tuple(matches.get(token, token) for token in self.tokens))

    @property
    def n_nodes(self) -> int:
        """The number of nodes. A constant that differs by level counts as one."""
        return len(self._form)

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each categorical input, by its name."""
        return {self.names[column]: levels for column, levels in self._groups.levels.items()}

    def encode_inputs(self, X: ArrayLike) -> np.ndarray:
        """Convert ``X`` to the formula's input array, in which each level is encoded as its index in `levels`."""
        return validate_inputs(X, self.names, strict=True, levels=self._groups.levels)

    def predict(self, X: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
        """Return the formula's value on each row of ``X``. A DataFrame's columns are matched by name."""
        return self._predict_array(self.encode_inputs(X), n_jobs)

    def _predict_array(self, inputs: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        return Programs.from_tokens([self.tokens]).predict(inputs, get_thread_count(n_jobs))[0]

    __call__ = predict

    def bounds(self, low: ArrayLike | None = None, high: ArrayLike | None = None) -> tuple[float, float]:
        """Return bounds on the formula for inputs from ``low`` to ``high``, by default the training ranges.

        Finite bounds prove that it has no pole there. NaN means that a pole cannot be excluded, which is always the
        case if a primitive that runs in Python has a non-constant argument. The bounds hold for all levels: the
        entries of ``low`` and ``high`` for categorical inputs are ignored.
        """
        if self.ranges is not None:
            low = self.ranges[0] if low is None else low
            high = self.ranges[1] if high is None else high
        if low is None or high is None:
            raise ValueError("This model has no training ranges; pass low and high.")
        box = np.array([np.broadcast_to(np.asarray(end, dtype=float), len(self.names)) for end in (low, high)])
        box = self._groups.expand_box_to_levels(box)
        if not (box[0] <= box[1]).all():
            raise ValueError(f"low must be at most high for every input; got {low} and {high}.")
        return compute_proven_bounds(self.tokens, box[0], box[1])

    def simplify(self) -> Model:
        """Return an equivalent model, with constants folded and redundant nodes removed."""
        simplified = Model.from_tokens(
            simplify(self._form), self.names, self.ranges, self._pset, self._rows, self._groups, self._target_std
        )
        if self._rows is None:
            simplified._digits = self._digits
        return simplified

    @cached_property
    def _display_form(self) -> Tokens:
        return to_display_form(
            self._form, None if self.ranges is None else self._groups.append_constant_ranges(self.ranges)
        )

    @cached_property
    def _digits(self) -> int:
        # Rounding can only be validated on the training rows, because inputs may be strongly correlated.
        if self._rows is None:
            return FULL_PRECISION_DIGITS
        return find_sufficient_digits(self._display_form, self.tokens, self._rows, self._groups, self._target_std)

    def _round_display_form(self, digits: int | None) -> tuple[Tokens, Groups]:
        if digits is not None:
            check_count("digits", digits, 1)
        digits = digits or self._digits
        return round_display_constants(self._display_form, digits), self._groups.map_values(
            lambda value: round_significant(value, digits)
        )

    def _format_text(self, form: Tokens, groups: Groups) -> str:
        return to_infix(form, self.names, groups.format_labels(self.names)) + groups.format_legend()

    def infix(self, digits: int | None = None) -> str:
        """Return the display form as text: simplified, without inactive protections, and with rounded constants.

        By default, constants keep as many digits as the predictions on the training rows require, and all
        digits if the model was not fitted. ``str(model)`` is exact.
        """
        return self._format_text(*self._round_display_form(digits))

    @property
    def symbols(self) -> tuple[sympy.Symbol, ...]:
        """The sympy symbol of each input."""
        from .symbolic import create_symbols

        return create_symbols(self.names)

    def sympy(self, forms: Functions | None = None) -> sympy.Expr:
        """Return the sympy expression that is equivalent to `predict`, protections included.

        ``forms`` maps the name of a user primitive to a function of sympy expressions.
        Without a form, a traced primitive is expanded, and any other becomes an undefined sympy function.
        """
        from .symbolic import to_sympy

        return to_sympy(simplify(self._form), self.names, forms or {}, self._groups)

    def latex(
        self, digits: int | None = None, forms: Functions | None = None, *, symbols: Mapping[str, str] | None = None
    ) -> str:
        """Return the display form as LaTeX; see `infix` and `sympy`. ``symbols`` maps names to custom LaTeX."""
        from .latex import to_latex

        form, groups = self._round_display_form(digits)
        return to_latex(form, self.names, forms or {}, symbols=symbols, groups=groups)

    def code(self, language: str) -> str:
        """Return source code that is equivalent to `predict`, protections included, and independent of this package.

        For ``"python"`` and ``"c"`` it defines a function ``model`` with one argument per input. For ``"spreadsheet"``
        it is the formula of a cell in row 2, which reads the inputs from the columns A, B and so on.
        """
        from .code import to_code

        return to_code(self._form, self.names, language, self._groups)

    def to_json(self) -> str:
        return storage.dumps(storage.Contents(self._form, self.names, self.ranges, self._digits, self._groups))

    @classmethod
    def from_json(cls, text: str | bytes, primitives: Functions | gp.PrimitiveSetTyped | None = None) -> Model:
        """Parse the output of `to_json`. ``primitives`` supplies the untraced user primitives, by name or as a set."""
        functions = primitives.context if isinstance(primitives, gp.PrimitiveSetTyped) else primitives
        model = cls.__new__(cls)
        model._load_json(text, functions or {})
        return model

    def _load_json(self, text: str | bytes, primitives: Functions) -> None:
        tokens, names, ranges, self._digits, groups = storage.loads(text, primitives)
        self._initialize(tokens, names, ranges, groups=groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str], primitives: Functions | gp.PrimitiveSetTyped | None = None) -> Model:
        with open(path, "rb") as file:
            return cls.from_json(file.read(storage.MAX_FILE_SIZE + 1), primitives)

    def _get_fields(self) -> dict[str, Any]:
        # The model file has the traces and no training rows. Only a primitive without a trace needs its bytecode.
        untraced = [token for token in dict.fromkeys(self.tokens) if isinstance(token, Foreign) and not token.trace]
        functions = {primitive.name: primitive.serialize_function() for primitive in untraced}
        return {"json": self.to_json(), "functions": functions}

    def _set_fields(self, state: dict[str, Any]) -> None:
        if "primitives" in state:  # Version 1 has one pickle of all functions.
            functions = function_serialization.loads(state["primitives"])
        else:
            functions = {name: function_serialization.loads(pickled) for name, pickled in state["functions"].items()}
        self._load_json(state["json"], functions)

    def _get_comparison_key(self) -> tuple[Any, ...]:
        levels = tuple(self.levels.items())
        return self.names, levels, *(token.name if isinstance(token, Foreign) else token for token in self.tokens)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or self._get_comparison_key() != other._get_comparison_key():
            return False
        pairs = {(a, b) for a, b in zip(self.tokens, other.tokens) if isinstance(a, Foreign) and isinstance(b, Foreign)}
        return all(a.is_equivalent(b) for a, b in pairs)

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def __str__(self) -> str:
        return self._format_text(self._form, self._groups)

    def __repr__(self) -> str:
        return f"Model({self.infix()})"

    def _repr_latex_(self) -> str | None:
        from .latex import to_latex

        form, groups = self._round_display_form(None)
        try:
            return f"$\\displaystyle {to_latex(form, self.names, {}, allow_unicode=True, groups=groups)}$"
        except ValueError:  # Too large to typeset; the notebook shows the text instead.
            return None
