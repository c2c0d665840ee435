"""Encodes sums of power products as `Programs`.

The programs read a table with two columns for each input: its value, and its centered logarithm. A product of positive
inputs is then the exponential of a linear function, which is cheap and well conditioned.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ....machine.interpreter import CONSTANT, FIRST_INPUT
from ....machine.programs import Programs
from ....primitives.table import BUILT_INS, OPCODES
from .products import PERIODIC_FUNCTIONS, Factor, Product, Sum

FIXED, COEFFICIENT, EXPONENT, POWER, PHASE = range(5)
"""The kind of a node, for fitting. An exponent applies to an input, and a power to a factor."""

Code = list[float]
"""Three numbers for each node, in prefix order: its symbol, its value and its kind."""

_NODES = {name: [OPCODES[operation], 0, FIXED] for name, operation in BUILT_INS.items()}
_ADD, _MUL, _EXP, _LOG, _POW = (_NODES[name] for name in ("add", "mul", "exp", "log", "pow"))
_MUL_CONSTANT = [*_MUL, CONSTANT]
_POWER_FUNCTIONS = {1: (), 2: ("square",), 3: ("cube",), -1: ("inv",), -2: ("inv", "square"), 0.5: ("sqrt",)}
_POWER_CODE: dict[float, Code] = {
    power: [field for name in names for field in _NODES[name]] for power, names in _POWER_FUNCTIONS.items()
}
"""The code for the powers that are cheaper without ``pow``."""


def build_input_table(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the table that the programs read, and the mean logarithm of each input's magnitude."""
    logs = np.log(np.maximum(abs(X), np.finfo(float).tiny))
    log_means = logs.mean(axis=0)
    return np.stack([X, logs - log_means], axis=2).reshape(len(X), -1), log_means


def _encode_base(factor: Factor, code: Code) -> None:
    """Append ``factor`` to ``code``, without its power."""
    if factor.function:
        code += _NODES[factor.function]
    if isinstance(factor.argument, int):
        code += FIRST_INPUT - 2 * factor.argument, 0, FIXED
        return
    code += _ADD * (len(factor.argument) - 1)
    for index, term in enumerate(factor.argument):
        if not factor.function and index == 0:
            _encode_product(term, FIXED, code)
        else:
            _encode_product(
                term, PHASE if factor.function in PERIODIC_FUNCTIONS and term.is_constant else COEFFICIENT, code
            )


def _encode_product(product: Product, coefficient_kind: int, code: Code) -> None:
    coefficient, exponents, factors, is_frozen = product
    fixed_factors = [factor for factor in factors if not factor.has_free_power]
    log_count = len(exponents) + len(factors) - len(fixed_factors)
    code += _MUL * (len(fixed_factors) + min(log_count, 1))
    code += CONSTANT, coefficient, coefficient_kind
    if log_count:
        code += _EXP + _ADD * (log_count - 1)
        exponent_kind, power_kind = (FIXED, FIXED) if is_frozen else (EXPONENT, POWER)
        for column, exponent in exponents.items():
            code += *_MUL_CONSTANT, exponent, exponent_kind, FIRST_INPUT - 2 * column - 1, 0, FIXED
        for factor in factors:
            if factor.has_free_power:
                code += *_MUL_CONSTANT, factor.power, power_kind, *_LOG
                _encode_base(factor, code)
    for factor in fixed_factors:
        code += _POWER_CODE.get(factor.power, _POW)
        _encode_base(factor, code)
        if factor.power not in _POWER_CODE:
            code += CONSTANT, factor.power, FIXED


def encode_sums(sums: Sequence[Sum], coefficient_kind: int = FIXED) -> tuple[Programs, np.ndarray]:
    """Return one tree per term, and the kind of each node. The outermost coefficients get ``coefficient_kind``."""
    code: Code = []
    ends = []
    for term in chain.from_iterable(sums):
        _encode_product(term, coefficient_kind, code)
        ends.append(len(code) // 3)
    symbols, values, kinds = np.fromiter(code, float, len(code)).reshape(-1, 3).T
    return Programs(
        symbols.astype(np.int32), np.append(values, 1.0), np.array(ends), keep_intermediates=True
    ), kinds.astype(int)


def replace_sum_constants(terms: Sum, constants: Iterator[float]) -> Sum:
    """Return ``terms`` with new ``constants``, which are in the order that `encode_sums` writes them."""

    def replace_in_factor(factor: Factor) -> Factor:
        power = next(constants) if factor.has_free_power else factor.power
        argument = (
            factor.argument if isinstance(factor.argument, int) else replace_sum_constants(factor.argument, constants)
        )
        if not factor.has_free_power and power not in _POWER_CODE:
            next(constants)
        return Factor(factor.function, argument, power, factor.has_free_power)

    products = []
    for term in terms:
        coefficient = next(constants)
        exponents = {column: next(constants) for column in term.exponents}
        factors = tuple(map(replace_in_factor, sorted(term.factors, key=lambda factor: not factor.has_free_power)))
        products.append(Product(coefficient, exponents, factors, term.is_frozen))
    return tuple(products)
