"""An evaluator of LaTeX math as it is rendered. It shares no code with the package."""

import operator
import re

import numpy as np

FUNCTIONS = {rf"\{name}": getattr(np, name) for name in "sin cos tan sinh cosh tanh arcsin arccos arctan log".split()}
FUNCTIONS |= {r"\max": np.maximum, r"\min": np.minimum, r"\operatorname{sign}": np.sign}
RELATIONS = {
    "=": operator.eq, r"\neq": operator.ne, "<": operator.lt, r"\leq": operator.le, ">": operator.gt,
    r"\geq": operator.ge,
}  # fmt: skip
BRACKETS = {
    "{": ("}", operator.pos), r"\left(": (r"\right)", operator.pos), r"\left|": (r"\right|", np.abs),
    r"\left\lfloor": (r"\right\rfloor", np.floor), r"\sqrt{": ("}", np.sqrt),
}  # fmt: skip
NUMBERS = {"e": np.e, r"\pi": np.pi, r"\text{NaN}": np.nan}
TERMINATORS = ("+", "-", "}", ",", "&", r"\right", "\\\\", r"\end", *RELATIONS)


class LatexParser:
    def __init__(self, text, variables):
        # Math mode ignores spaces, so "2 1.5" is rendered as 21.5.
        self.remaining_text = text.replace(" ", "").replace(r"\:", "")
        self.variables = variables

    def consume_prefix(self, *prefixes):
        longest_match = max(
            (prefix for prefix in prefixes if self.remaining_text.startswith(prefix)), key=len, default=""
        )
        self.remaining_text = self.remaining_text[len(longest_match) :]
        return longest_match

    def parse_until(self, end):
        value = self.parse_sum()
        assert self.consume_prefix(end), self.remaining_text
        return value

    def parse_sum(self):
        value = -self.parse_product() if self.consume_prefix("-") else self.parse_product()
        while sign := self.consume_prefix("+", "-"):
            value = value + self.parse_product() if sign == "+" else value - self.parse_product()
        return value

    def parse_product(self):
        value = self.parse_power()
        while self.remaining_text and not self.remaining_text.startswith(TERMINATORS):
            assert self.consume_prefix(r"\cdot") or not re.match(r"[\d.]|\\frac", self.remaining_text), (
                f"ambiguous: {self.remaining_text}"
            )
            value = value * self.parse_power()
        return value

    def parse_power(self):
        base = self.parse_atom()
        return base ** self.parse_until("}") if self.consume_prefix("^{") else base

    def parse_atom(self):
        if number := re.match(r"[\d.]+", self.remaining_text):
            return np.float64(self.consume_prefix(number[0]))
        if constant := self.consume_prefix(*NUMBERS):
            return np.float64(NUMBERS[constant])
        if name := self.consume_prefix(*self.variables):
            return self.variables[name]
        if bracket := self.consume_prefix(*BRACKETS):
            return BRACKETS[bracket][1](self.parse_until(BRACKETS[bracket][0]))
        if self.consume_prefix(r"\frac{"):
            return self.parse_until("}{") / self.parse_until("}")
        if self.consume_prefix(r"\begin{cases}"):
            if_true = self.parse_until(r"&\text{for}")
            left = self.parse_sum()
            condition = RELATIONS[self.consume_prefix(*RELATIONS)](left, self.parse_until("\\\\"))
            return np.where(condition, if_true, self.parse_until(r"&\text{otherwise}\end{cases}"))
        function = self.consume_prefix(*FUNCTIONS)
        assert function and self.consume_prefix(r"{\left("), self.remaining_text
        arguments = [self.parse_until(","), self.parse_sum()] if function in (r"\max", r"\min") else [self.parse_sum()]
        assert self.consume_prefix(r"\right)}") and not self.remaining_text.startswith("^"), self.remaining_text
        return FUNCTIONS[function](*arguments)


@np.errstate(all="ignore")
def evaluate_latex(text, symbols, X):
    """Evaluate the LaTeX ``text`` on the rows of ``X``, whose columns are denoted by ``symbols``."""
    parser = LatexParser(text, {symbol.replace(" ", ""): column for symbol, column in zip(symbols, X.T)})
    value = parser.parse_sum()
    assert not parser.remaining_text, parser.remaining_text
    return np.broadcast_to(value, len(X))
