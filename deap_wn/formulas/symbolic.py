"""Conversion of trees to sympy expressions. They are built node by node, so input names are never parsed."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import sympy

from ..machine.intervals import fold_constants
from ..machine.tokens import MAX_NODES, Input, Token, Tokens, fold_tree
from ..primitives.foreign import Foreign
from ..primitives.operation import BuiltIn, Operation
from ..primitives.table import BUILT_INS, PUBLIC_BUILT_INS
from ..primitives.tracing import Trace
from .groups import Groups, LevelConstant
from .infix import add_backticks, needs_quotes, round_significant
from .latex_names import format_upright, format_variable_names
from .simplification.normal_form import MAX_EXP_OFFSET
from .traced_primitives import convert_trace_to_sympy

MAX_SYMPY_DEPTH = 100
"""Slightly above this depth, sympy's printers reach Python's recursion limit, and TeX reaches its nesting limit."""
_SUMS = BUILT_INS["add"], BUILT_INS["sub"]


def _create_unevaluated_function(name: str) -> Callable[..., Any]:
    return staticmethod(lambda *arguments: getattr(sympy, name)(*arguments, evaluate=False))


def _wrap_hyperbolic_function(function: type) -> Callable[..., Any]:
    """Wrap a hyperbolic ``function`` so that a call with a nested argument uses a subclass without assumptions.

    To determine whether tanh(u) is real or finite, sympy splits u into real and imaginary parts, which can take hours.
    """
    overrides = {f"_eval_is_{fact}": lambda self: None for fact in "real finite positive nonnegative zero".split()}
    subclass = type(function.__name__, (function,), overrides | {"__module__": __name__})
    globals()[function.__name__] = subclass  # pickle looks the class up in this module.
    return staticmethod(lambda u: (subclass if u.has(sympy.Function, sympy.Pow) else function)(u, evaluate=False))


class choose(sympy.Function):
    """``choose(condition, a, b)`` is a Piecewise that sympy does not expand.

    A Piecewise within another's condition is expanded into cases, which takes exponential time and
    gives code that NumPy cannot run. Formulas with such nesting use this throughout.
    """

    @classmethod
    def eval(cls, condition: Any, if_true: sympy.Expr, if_false: sympy.Expr) -> sympy.Expr | None:
        if condition.args and all(side.is_number for side in condition.args):
            condition = condition.func(*(side.evalf(17) for side in condition.args))
        return {sympy.true: if_true, sympy.false: if_false}.get(condition)

    def to_piecewise(self) -> sympy.Piecewise:
        condition, if_true, if_false = self.args
        return sympy.Piecewise((if_true, condition), (if_false, True), evaluate=False)

    def _eval_is_commutative(self) -> bool:
        return True

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return choose(self.args[0], *(case.diff(symbol) for case in self.args[1:]))

    def _print_piecewise(self, printer: Any, exp: str | None = None) -> str:
        text = printer._print(self.to_piecewise())
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    _latex = _pythoncode = _numpycode = _mpmathcode = _print_piecewise


class _Functions:
    """sympy's functions, without the automatic rewriting that changes float results or takes exponential time."""

    Eq, Ne, Lt, Le, Gt, Ge = map(_create_unevaluated_function, "Eq Ne Lt Le Gt Ge".split())
    Abs, Max, Min, sin, cos = map(_create_unevaluated_function, "Abs Max Min sin cos".split())
    sinh, cosh, tanh = map(_wrap_hyperbolic_function, (sympy.sinh, sympy.cosh, sympy.tanh))

    def __init__(self, use_piecewise: bool) -> None:
        self.use_piecewise = use_piecewise
        self.has_nested_piecewise = False

    def __getattr__(self, name: str) -> Any:
        return getattr(sympy, name)

    @staticmethod
    def number(value: float) -> sympy.Expr:
        if value.is_integer() and abs(value) < 1e6:
            return sympy.Integer(int(value))
        # lambdify prints a Float with its stated digits, and a double may need 17.
        return sympy.Float(value, 15 if round_significant(value, 15) == value else 17)

    @staticmethod
    def exp(a: sympy.Expr) -> sympy.Expr:
        # sympy would split exp(x - 2000.5) into two factors, neither of which a double can hold.
        coefficient, term = a.as_coeff_Mul()
        has_large_offset = term.is_Add and abs(coefficient * term.as_coeff_Add()[0]) > MAX_EXP_OFFSET
        return sympy.Float(math.e, 17) ** a if has_large_offset else sympy.exp(a)

    @staticmethod
    def may_be_nan(a: sympy.Expr) -> bool:
        return not a.is_polynomial()

    def zero_if_infinite(self, a: sympy.Expr) -> sympy.Expr:
        return self.choose(self.Eq(self.Abs(a), sympy.oo), 0, a)

    def apply_operation(self, operation: BuiltIn, *arguments: sympy.Expr) -> sympy.Expr:
        # For a/0 and 0**-a, sympy would give an infinity without a sign, which it cannot write as code.
        a, b = arguments[0], arguments[-1]
        if operation.label in ("div", "inv") and b == 0:
            return sympy.Mul(*arguments[:-1], sympy.oo, evaluate=False)
        if operation.label in ("pow", "ppow") and a == 0:
            return self.choose(self.Gt(b, 0), 0, self.choose(self.Eq(b, 0), 1, sympy.oo))
        return operation.symbolic(self, *arguments)

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> sympy.Expr:
        self.has_nested_piecewise |= condition.has(sympy.Piecewise)
        conditional = choose(condition, if_true, if_false)
        if self.use_piecewise and not self.has_nested_piecewise and isinstance(conditional, choose):
            return conditional.to_piecewise()
        return conditional


class Symbol(sympy.Symbol):
    """A symbol whose name is ambiguous to readers or to ``lambdify``. Only its printing differs from sympy's."""

    def __eq__(self, other: Any) -> bool:
        return type(other) in (Symbol, sympy.Symbol) and self._hashable_content() == other._hashable_content()

    # sympy hashes and sorts by class name, so this class has the same name as its base class.
    __hash__ = sympy.Symbol.__hash__

    def _eval_subs(self, old: sympy.Expr, new: sympy.Expr) -> sympy.Expr | None:
        return new if self == old else super()._eval_subs(old, new)

    def _sympystr(self, _printer: Any) -> str:
        return add_backticks(self.name)

    # ``lambdify`` substitutes a dummy for an argument that does not print as an identifier.
    _lambdacode = _sympystr

    def _latex(self, printer: Any) -> str:
        return printer._settings["symbol_names"].get(self) or format_variable_names([self.name])[0]


class Text(sympy.AtomicExpr):
    """A string level, which is unequal to any other string. sympy's Str cannot be used in a condition."""

    is_commutative = True
    text: str

    def __new__(cls, text: str) -> Text:
        atom = super().__new__(cls)
        atom.text = text
        return atom

    def _hashable_content(self) -> tuple[str]:
        return (self.text,)

    __getnewargs__ = _hashable_content

    def _eval_Eq(self, other: sympy.Expr) -> Any:
        return sympy.S(self == other) if isinstance(other, Text) else None

    def _sympystr(self, _printer: Any) -> str:
        return repr(self.text)

    _lambdacode = _pythoncode = _numpycode = _mpmathcode = _sympystr

    def _latex(self, _printer: Any) -> str:
        return format_upright(self.text)


def _build_level_piecewise(constant: LevelConstant, groups: Groups, symbol: sympy.Symbol) -> sympy.Expr:
    levels = [
        Text(level) if isinstance(level, str) else _Functions.number(float(level))
        for level in groups.levels[constant.column]
    ]
    conditions = (sympy.Eq(symbol, level, evaluate=False) for level in levels)
    return sympy.Piecewise(*zip(map(_Functions.number, constant.values), conditions), evaluate=False)


def create_symbols(names: Sequence[str]) -> tuple[sympy.Symbol, ...]:
    return tuple(
        Symbol(name) if needs_quotes(name) or name in PUBLIC_BUILT_INS else sympy.Symbol(name) for name in names
    )


@lru_cache(maxsize=256)
def _count_argument_occurrences(operation: BuiltIn | Trace) -> list[int]:
    """Count each argument's occurrences in the symbolic form. A protected operator repeats them in its conditions."""
    arguments = [sympy.Dummy() for _ in range(operation.arity)]
    functions = _Functions(use_piecewise=False)
    if isinstance(operation, Trace):
        form = convert_trace_to_sympy(operation, functions, arguments)
    else:
        form = operation.symbolic(functions, *arguments)
    return [form.count(argument) for argument in arguments]


def check_sympy_limits(tokens: Tokens, traces: Mapping[Token, Trace] | None = None) -> None:
    """Raise `ValueError` if the tree is too large for sympy. ``traces`` has the user primitives that are inlined."""

    def visit(token: Token, children: list[tuple[int, int]]) -> tuple[int, int]:
        definition = token if isinstance(token, BuiltIn) else (traces or {}).get(token)
        counts = _count_argument_occurrences(definition) if definition else [1] * len(children)
        depth = 1 + max((child_depth for child_depth, _ in children), default=0)
        size = 1 + sum(count * child_size for count, (_, child_size) in zip(counts, children))
        if depth > MAX_SYMPY_DEPTH or size > MAX_NODES:
            limits = f"{MAX_SYMPY_DEPTH} levels and {MAX_NODES:,} nodes, with protected operators expanded"
            raise ValueError(f"The formula exceeds sympy's limits of {limits}; str(model) still works.")
        if isinstance(token, Operation) and token.canonical in _SUMS and depth > 2:
            depth -= 1  # sympy flattens nested sums.
        return depth, size

    fold_tree(tokens, visit)


def to_sympy(
    tokens: Tokens, names: Sequence[str], forms: Mapping[str, Callable[..., Any]], groups: Groups
) -> sympy.Expr:
    user_primitives = (token for token in set(tokens) if isinstance(token, Foreign) and token.name not in forms)
    traces: dict[Token, Trace] = {token: trace for token in user_primitives if (trace := token.trace)}
    check_sympy_limits(tokens, traces)
    # sympy would make log(0) an infinity without a sign, and sqrt(-1) a complex number.
    tokens = fold_constants(tokens)
    inputs = create_symbols(names)
    inputs += tuple(_build_level_piecewise(constant, groups, inputs[constant.column]) for constant in groups.constants)

    def visit(token: Token, arguments: list[sympy.Expr]) -> sympy.Expr:
        if isinstance(token, BuiltIn):
            return functions.apply_operation(token, *arguments)
        if token in traces:
            return convert_trace_to_sympy(traces[token], functions, arguments)
        if isinstance(token, Operation):
            form = forms[token.name] if token.name in forms else sympy.Function(token.name)
            result = form(*arguments)
            return functions.number(float(result)) if isinstance(result, int | float) else result
        return inputs[token.column] if isinstance(token, Input) else functions.number(token)

    functions = _Functions(use_piecewise=True)
    expression = fold_tree(tokens, visit)
    # sympy distributes a division over a Piecewise's cases, and then cannot write code for 1/0.
    if functions.has_nested_piecewise or expression.has(sympy.zoo):
        functions = _Functions(use_piecewise=False)
        expression = fold_tree(tokens, visit)
    return expression
