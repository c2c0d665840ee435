"""A shunting-yard parser for formulas. The text is never evaluated as Python."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from deap import gp

from ..machine.encoding import get_codec
from ..machine.tokens import MAX_NODES, Input, Token, Tokens, check_tokens, fold_tree
from ..primitives.operation import BuiltIn, Operation
from .groups import build_level_switch
from .infix import SUPERSCRIPTS, UNQUOTED_NAME_PATTERN

MAX_CHARACTERS = 50 * MAX_NODES

_LEXEME = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?:`(?P<quoted>(?:[^`]|``)*+)`|(?:(?:np|numpy|math)\.)?(?P<name>{UNQUOTED_NAME_PATTERN}))
        (?:(?P<call>\s*\()|\[(?:`(?P<quoted_index>(?:[^`]|``)*+)`|(?P<index>{UNQUOTED_NAME_PATTERN}))\])?
      | (?P<superscript>⁻?[{SUPERSCRIPTS}]+)
      | (?P<symbol>\*\*|[-+*/^(),])
      | (?P<other>\S)""",
    re.VERBOSE,
)
_OPERATOR_ALIASES = {"−": "-", "×": "*", "·": "*", "÷": "/", "^": "**"}
_PRECEDENCES = {"+": 1, "-": 1, "*": 2, "/": 2, "sign": 3, "**": 4}
_NAMED_NUMBERS = {"pi": math.pi, "π": math.pi, "e": math.e}
_POWER_OF_E = re.compile(r"\s*(?:\^|\*\*)\s*+(?![0-9])")
"""In a form, e is Euler's number only before this pattern. Elsewhere it is a name, such as an eccentricity."""
_FUNCTION_ALIASES = {
    "ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan",
    "power": "pow", "maximum": "max", "minimum": "min",
}  # fmt: skip
# The primitives that can implement an operator or function, in order of preference.
_CANDIDATE_PRIMITIVES = {
    "+": ("add",), "-": ("sub",), "*": ("mul",), "/": ("div", "pdiv", "efs_div", "gptips_div"),
    "sqrt": ("sqrt", "psqrt"), "log": ("log", "plog", "log_abs", "efs_log"),
}  # fmt: skip


class _Tree(NamedTuple):
    token: Token
    arguments: tuple[_Tree, ...] = ()
    size: int = 1


@dataclass
class _Bracket:
    """An open parenthesis, with the function that it calls and the size of the operand stack before it."""

    function: Operation | None
    operand_offset: int


def _get_name(lexeme: re.Match[str]) -> str:
    return lexeme["name"] if lexeme["quoted"] is None else lexeme["quoted"].replace("``", "`")


def _parse_number(text: str) -> _Tree:
    """Parse ordinary or superscript digits."""
    value = float(unicodedata.normalize("NFKC", text.replace("⁻", "-")))
    if math.isinf(value):
        raise ValueError("this number is too large")
    return _Tree(value)


class _Parser:
    def __init__(self, functions: Mapping[str, Operation], leaves: Mapping[str, Token]) -> None:
        self.built_ins = {op.label: op for op in reversed(list(functions.values())) if isinstance(op, BuiltIn)}
        self.functions = self.built_ins | dict(functions)
        self.leaves = leaves
        self.operands: list[_Tree] = []
        self.operators: list[str | _Bracket] = []

    def find_function(self, name: str) -> Operation | None:
        if name in self.functions:
            return self.functions[name]
        canonical_name = _FUNCTION_ALIASES.get(name.lower(), name.lower())
        for operations in (self.built_ins, self.functions):
            for candidate in _CANDIDATE_PRIMITIVES.get(canonical_name, (canonical_name,)):
                if candidate in operations:
                    return operations[candidate]
        return None

    def require_function(self, name: str) -> Operation:
        if operation := self.find_function(name):
            return operation
        raise ValueError(f"there is no primitive for {name!r}; call one of {sorted(self.functions)} by name")

    def apply_operation(self, operation: Operation, *arguments: _Tree) -> _Tree:
        if len(arguments) != operation.arity:
            raise ValueError(f"{operation.label} takes {operation.arity} arguments, not {len(arguments)}")
        size = 1 + sum(argument.size for argument in arguments)
        if size > MAX_NODES:
            raise ValueError(f"it has more than the limit of {MAX_NODES:,} nodes")
        return _Tree(operation, arguments, size)

    def negate_tree(self, a: _Tree) -> _Tree:
        if isinstance(a.token, float):
            return _Tree(-a.token)
        if "neg" in self.built_ins:
            return self.apply_operation(self.built_ins["neg"], a)
        return self.apply_operation(self.require_function("*"), _Tree(-1.0), a)

    def build_power(self, base: _Tree, exponent: _Tree) -> _Tree:
        if base.token == math.e and "exp" in self.built_ins:
            return self.apply_operation(self.built_ins["exp"], exponent)
        n = exponent.token if isinstance(exponent.token, float) else math.nan
        unary_name = {2.0: "square", 3.0: "cube"}.get(n)
        if unary_name in self.built_ins:
            return self.apply_operation(self.built_ins[unary_name], base)
        if "pow" in self.built_ins:
            return self.apply_operation(self.built_ins["pow"], base, exponent)
        if n == 0.5:
            return self.apply_operation(self.require_function("sqrt"), base)
        if not n.is_integer():
            raise ValueError("without a pow primitive, an exponent must be an integer or 0.5")
        result = base if n else _Tree(1.0)
        for _ in range(int(abs(n)) - 1):
            result = self.apply_operation(self.require_function("*"), result, base)
        return self.apply_operation(self.require_function("/"), _Tree(1.0), result) if n < 0 else result

    def reduce_operators(self, min_precedence: int) -> None:
        """Pop and apply the operators whose precedence is at least ``min_precedence``."""
        while self.operators:
            top = self.operators[-1]
            if not isinstance(top, str) or _PRECEDENCES[top] < min_precedence:
                break
            self.operators.pop()
            b = self.operands.pop()
            if top == "sign":
                result = self.negate_tree(b)
            elif top == "**":
                result = self.build_power(self.operands.pop(), b)
            else:
                result = self.apply_operation(self.require_function(top), self.operands.pop(), b)
            self.operands.append(result)

    def close_bracket(self) -> None:
        self.reduce_operators(0)
        bracket = self.operators.pop() if self.operators else None
        if not isinstance(bracket, _Bracket):
            raise ValueError("this bracket was never opened")
        if bracket.function:
            arguments = self.operands[bracket.operand_offset :]
            self.operands[bracket.operand_offset :] = [self.apply_operation(bracket.function, *arguments)]

    def select_by_level(self, name: str, column_name: str) -> _Tree:
        """Parse ``k[site]`` as a selection among the inputs ``k[east]``, ``k[west]`` and so on, indexed by site."""
        options = [leaf for leaf_name, leaf in self.leaves.items() if leaf_name.startswith(f"{name}[")]
        column = self.leaves.get(column_name)
        if not (options and isinstance(column, Input)):
            raise ValueError(
                f"{name}[{column_name}] needs an input {column_name!r}, and an input {name}[level] for each level"
            )

        def build_tree(token: Token, arguments: list[_Tree]) -> _Tree:
            return self.apply_operation(token, *arguments) if isinstance(token, Operation) else _Tree(token)

        return fold_tree(build_level_switch(column.column, options), build_tree)

    def parse_operand(self, lexeme: re.Match[str], symbol: str) -> bool:
        """Parse ``lexeme`` where an operand is expected. Return whether an operand is still expected."""
        name = _get_name(lexeme)
        if lexeme["call"] or symbol == "(":
            self.operators.append(_Bracket(self.require_function(name) if lexeme["call"] else None, len(self.operands)))
        elif symbol == "-":
            self.operators.append("sign")
        elif symbol == "+":
            pass  # Unary plus has no effect.
        elif lexeme["number"]:
            self.operands.append(_parse_number(symbol))
            return False
        elif lexeme["index"] or lexeme["quoted_index"] is not None:
            column_name = lexeme["index"] or lexeme["quoted_index"].replace("``", "`")
            self.operands.append(self.select_by_level(name, column_name))
            return False
        elif name is not None:
            if name not in self.leaves and name not in _NAMED_NUMBERS:
                raise ValueError(
                    f"{name!r} is not one of {list(self.leaves)}; put a name with spaces or signs in backticks"
                )
            self.operands.append(_Tree(self.leaves[name] if name in self.leaves else _NAMED_NUMBERS[name]))
            return False
        elif symbol == ")" and getattr(self.get_open_function(), "arity", None) == 0:
            self.close_bracket()
            return False
        else:
            raise ValueError(f"expected a number, a name or a bracket, not {symbol!r}")
        return True

    def parse_operator(self, lexeme: re.Match[str], symbol: str) -> bool:
        """Parse ``lexeme`` after an operand. Return whether another operand is expected."""
        if lexeme["superscript"]:
            self.operands.append(self.build_power(self.operands.pop(), _parse_number(symbol)))
            return False
        if symbol == ")":
            self.close_bracket()
            return False
        if symbol == ",":
            self.reduce_operators(0)
            if self.get_open_function() is None:
                raise ValueError("a comma belongs between a function's arguments; write decimals with a point")
        elif symbol in _PRECEDENCES and symbol != "sign":
            is_right_associative = symbol == "**"
            self.reduce_operators(_PRECEDENCES[symbol] + 1 if is_right_associative else _PRECEDENCES[symbol])
            self.operators.append(symbol)
        elif symbol == "=":
            raise ValueError("give only the right side, and apply any function on the left to y itself")
        else:
            raise ValueError(f"expected an operator before {symbol!r}; write products with *")
        return True

    def get_open_function(self) -> Operation | None:
        """Return the function whose open parenthesis is on top of the operator stack, if any."""
        top = self.operators[-1] if self.operators else None
        return top.function if isinstance(top, _Bracket) else None


def _flatten_tree(tree: _Tree) -> Iterator[Token]:
    pending = [tree]
    while pending:
        tree = pending.pop()
        yield tree.token
        pending += reversed(tree.arguments)


def _tokenize_text(text: str, known_names: Collection[str] = ()) -> Iterator[re.Match[str]]:
    """Split ``text`` into lexemes. Superscript digits are an exponent, except in ``known_names``, such as R²."""
    if not isinstance(text, str):
        raise TypeError(f"A formula must be a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"The formula is longer than the limit of {MAX_CHARACTERS:,} characters.")
    superscript_names = {name for name in known_names if set(name) & set(SUPERSCRIPTS)}
    text = re.sub(r"`[^`]*`|\w+", lambda word: f"`{word[0]}`" if word[0] in superscript_names else word[0], text)
    return _LEXEME.finditer(text)


def find_names(text: str, known_names: Collection[str] = ()) -> tuple[str, ...]:
    """Return the distinct names in a formula, in order, except those of functions and of numbers such as pi."""

    def is_number(lexeme: re.Match[str]) -> bool:
        if lexeme[0] != "e":
            return lexeme["name"] in _NAMED_NUMBERS
        return bool(_POWER_OF_E.match(lexeme.string, lexeme.end()))

    names = (
        _get_name(lexeme)
        for lexeme in _tokenize_text(text, known_names)
        if not lexeme["call"] and not is_number(lexeme)
    )
    return tuple(dict.fromkeys(name for name in names if name is not None))


def find_calls(text: str) -> list[tuple[str, int]]:
    """Return the function name and the argument count of each call in a formula, in order."""
    brackets: list[re.Match[str]] = []
    argument_counts: dict[re.Match[str], int] = {}
    for lexeme in _tokenize_text(text):
        if lexeme["call"] or lexeme[0] == "(":
            brackets.append(lexeme)
            argument_counts[lexeme] = 1
        elif brackets and lexeme[0] == ",":
            argument_counts[brackets[-1]] += 1
        elif brackets and lexeme[0] == ")":
            brackets.pop()
    return [(_get_name(lexeme), count) for lexeme, count in argument_counts.items() if lexeme["call"]]


def resolve_function_name(name: str, functions: Mapping[str, Operation]) -> Operation | None:
    """Return the operation to which the parser resolves ``name``, including aliases, or None."""
    return _Parser(functions, {}).find_function(name)


def parse_tokens(text: str, functions: Mapping[str, Operation], leaves: Mapping[str, Token]) -> Tokens:
    lexemes = _tokenize_text(text, leaves)
    parser = _Parser(functions, leaves)
    expects_operand = True
    location = "its start"
    try:
        for lexeme in lexemes:
            location = f"character {lexeme.start() + 1}"
            symbol = _OPERATOR_ALIASES.get(lexeme[0], lexeme[0])
            parse_lexeme = parser.parse_operand if expects_operand else parser.parse_operator
            expects_operand = parse_lexeme(lexeme, symbol)
            if len(parser.operators) + len(parser.operands) > MAX_NODES:
                raise ValueError(f"its nesting exceeds the limit of {MAX_NODES:,} nodes")
        location = "its end"
        if expects_operand:
            raise ValueError("a value is missing")
        parser.reduce_operators(0)
        if parser.operators:
            raise ValueError("a bracket is never closed")
    except ValueError as error:
        raise ValueError(f"Cannot read the formula at {location}: {error}.") from None
    tokens = tuple(_flatten_tree(parser.operands[0]))
    check_tokens(tokens)
    return tokens


def parse(text: str, pset: gp.PrimitiveSetTyped) -> gp.PrimitiveTree:
    """Parse a formula such as ``"0.3*x*sin(2*pi*x)"`` into a tree of the nodes of ``pset``.

    Functions are called by their names in ``pset``. ``+ - * / **`` use the set's built-in arithmetic; integer
    powers become products if it has no power primitive. Names that are not identifiers must be in backticks.
    """
    codec = get_codec(pset)
    return codec.to_tree(parse_tokens(text, codec.operations, codec.leaves))
