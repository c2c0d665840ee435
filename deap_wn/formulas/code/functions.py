"""Export of trees as Python and C functions."""

import json
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count

import sympy
from sympy.codegen import cfunctions
from sympy.printing.c import C99CodePrinter
from sympy.printing.codeprinter import CodePrinter
from sympy.printing.numpy import SciPyPrinter

from ...machine.tokens import Tokens
from ...primitives.operation import BuiltIn
from ...primitives.steps import COMPARISONS, Argument, Value, collect_steps, is_step
from ...primitives.table import SELECT
from ...validation import Level
from ..groups import Groups, LevelConstant
from .basic_steps import to_basic_steps
from .writer import Code, Writer, check_numeric_levels

_MAX_EXPRESSION_LENGTH = 70
"""In characters. A longer expression is assigned to a variable, which also keeps any tree within compiler limits."""
_RESERVED_PYTHON_NAMES = {*keyword.kwlist, "numpy", "scipy", "__debug__"}


class _FunctionWriter(Writer):
    """A writer for a language with variables. The sympy ``printer`` formats the calls of library functions."""

    def __init__(self, inputs: Sequence[str], printer: CodePrinter) -> None:
        super().__init__(inputs)
        self.printer = printer
        self.variable_names = _generate_unused_names(map("t{}".format, count(1)), set(inputs))

    def get_call_pattern(self, operation: BuiltIn) -> str:
        arguments = sympy.symbols(f"ARG:{operation.arity}")
        function = getattr(cfunctions, operation.name, None)
        expression = function(*arguments) if function else operation.symbolic(sympy, *arguments)
        return re.sub(r"ARG(\d)", r"{\1}", self.printer.doprint(expression))

    def build_assignments(self, result: Value) -> list[tuple[str, str]]:
        """Return the (variable, expression) pairs that ``result`` needs. No step is computed twice."""
        steps = collect_steps(result)
        use_counts: Counter[Value] = Counter()
        for step in steps:
            use_counts.update(
                step.operands[int(index)] for index in re.findall(r"{(\d)", self.get_pattern(step.operation).text)
            )
        assignments = []
        for step in steps:
            code = self.format_step(step)
            needs_variable = use_counts[step] > 1 or len(code.text) > _MAX_EXPRESSION_LENGTH
            if needs_variable and step is not result and not is_step(step, *COMPARISONS):
                variable = next(self.variable_names)
                assignments.append((variable, code.text))
                code = Code(variable)
            self.code_by_value[step] = code
        return assignments


class _PythonWriter(_FunctionWriter):
    patterns = Writer.patterns | {
        "pow": Code("{0:atom}**{1:atom}", "power"), "square": Code("{0:atom}**2", "power"),
        "abs": Code("numpy.abs({0})"), "max": Code("numpy.maximum({0}, {1})"), "min": Code("numpy.minimum({0}, {1})"),
        SELECT.name: Code("numpy.where({0}, {1}, {2})"),
    }  # fmt: skip
    infinity = "numpy.inf"
    nan = "numpy.nan"


class _CWriter(_FunctionWriter):
    patterns = Writer.patterns | {
        "square": Code("{0:product}*{0:power}", "product"),
        SELECT.name: Code("{0} ? {1:sum} : {2:sum}", ""),
        # sympy's code for these three would not propagate NaN.
        "max": Code("{0:sum} < {1:sum} || isnan({1}) ? {1:sum} : {0:sum}", ""),
        "min": Code("{0:sum} > {1:sum} || isnan({1}) ? {1:sum} : {0:sum}", ""),
        "sign": Code("{0:sum} > 0.0 ? 1.0 : {0:sum} < 0.0 ? -1.0 : {0:sum}", ""),
    }  # fmt: skip
    infinity = "INFINITY"
    nan = "NAN"


def _generate_unused_names(candidates: Iterator[str], used_names: set[str]) -> Iterator[str]:
    return (candidate for candidate in candidates if candidate not in used_names)


def _create_identifiers(names: Sequence[str], valid_names: set[str], reserved_names: set[str]) -> list[str]:
    """Return a distinct identifier per name: the name if it is in ``valid_names``, otherwise its ASCII words."""
    used_names = valid_names | reserved_names
    identifiers = []
    for name in names:
        identifier = name
        if name not in valid_names:
            ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            stem = re.sub(r"^(?![A-Za-z])", "x", "_".join(re.findall(r"[A-Za-z0-9]+", ascii_name)))
            candidates = chain([stem], (f"{stem}_{suffix}" for suffix in count(2)))
            identifier = next(_generate_unused_names(candidates, used_names))
            used_names.add(identifier)
        identifiers.append(identifier)
    return identifiers


def _format_rename_comments(prefix: str, identifiers: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return a comment per renamed input. As JSON, a name is one line of ASCII that ends in a quotation mark."""
    pairs = zip(identifiers, names)
    return [f"{prefix} {identifier}: {json.dumps(name)}" for identifier, name in pairs if identifier != name]


def _indent_lines(lines: Sequence[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def _format_python_lookup(constant: LevelConstant, groups: Groups, argument: str) -> str:
    values = dict(zip(groups.levels[constant.column], constant.values))
    # The level of a category such as an interval or a date is its text. An argument may shadow the built-in str.
    key = 'f"{level!s}"' if all(isinstance(level, str) for level in values) else "level"
    return f"numpy.vectorize(lambda level: {values!a}[{key}], otypes=[numpy.float64])({argument})"


def _format_c_string(level: Level) -> str:
    """Return a UTF-8 literal. Three-digit octal escapes have a fixed length, and avoid quotes and trigraphs."""
    if "\0" in str(level):
        raise ValueError(f"The level {level!r} has a null character, which ends a C string; rename the level.")
    encoded = str(level).encode(errors="surrogatepass")
    return '"' + re.sub(rb"[^\w .,+-]", lambda byte: b"\\%03o" % ord(byte[0]), encoded).decode() + '"'


def _has_text_level(levels: Sequence[Level]) -> bool:
    return any(isinstance(level, str) for level in levels)


def _format_c_lookup(constant: LevelConstant, groups: Groups, argument: str) -> list[str]:
    levels = groups.levels[constant.column]
    if _has_text_level(levels):
        tests = [f"!strcmp({argument}, {_format_c_string(level)})" for level in levels]
    else:
        check_numeric_levels(levels, significant_digits=17)
        tests = [f"{argument} == {float(level)}" for level in levels]
    return [*(f"    {test} ? {value!r} :" for test, value in zip(tests, constant.values)), "    NAN;"]


def to_python_function(tokens: Tokens, names: Sequence[str], groups: Groups) -> str:
    input_count = len(names)
    names = [*names, *(constant.name for constant in groups.constants)]
    # Python normalizes identifiers, so two names with the same NFKC form would be one argument.
    valid_names = {name for name in names if name.isidentifier() and unicodedata.is_normalized("NFKC", name)}
    identifiers = _create_identifiers(names, valid_names - _RESERVED_PYTHON_NAMES, _RESERVED_PYTHON_NAMES)
    printer = SciPyPrinter()
    result = to_basic_steps(tokens, nan_on_failure=True)
    writer = _PythonWriter(identifiers, printer)
    arguments = ", ".join(identifiers[:input_count])
    numeric_names = ", ".join(name for column, name in enumerate(identifiers) if column not in groups.levels)
    assignments = writer.build_assignments(result)
    return_value = writer.get_code(result).text
    if isinstance(result, float) and identifiers:
        return_value = f"numpy.full(numpy.shape({identifiers[0]}), {return_value})[()]"
    elif is_step(result, SELECT.name):
        return_value += "[()]"  # For scalar inputs, convert the 0-d array from numpy.where to a scalar.
    body = [
        *_format_rename_comments("#", identifiers, names),
        *(
            f"{name} = {_format_python_lookup(constant, groups, identifiers[constant.column])}"
            for name, constant in zip(identifiers[input_count:], groups.constants)
        ),
        f"[{numeric_names}] = numpy.array(numpy.broadcast_arrays({numeric_names}), dtype=numpy.float64)",
        *(f"{variable} = {text}" for variable, text in assignments),
        f"return {return_value}",
    ]
    imports = "".join(f"import {module}\n" for module in sorted({"numpy", *printer.module_imports}))
    return f'{imports}\n\n@numpy.errstate(all="ignore")\ndef model({arguments}):\n{_indent_lines(body)}'


def to_c_function(tokens: Tokens, names: Sequence[str], groups: Groups) -> str:
    input_count = len(names)
    names = [*names, *(constant.name for constant in groups.constants)]
    valid_names = {name for name in names if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)}
    # Headers and compilers define many macros, but none that starts with a letter and ends in an underscore.
    identifiers = [stem + "_" for stem in _create_identifiers(names, valid_names, set())]
    writer = _CWriter(identifiers, C99CodePrinter())
    result = to_basic_steps(tokens, nan_on_failure=True)
    assignments = writer.build_assignments(result)
    used_values = {result, *(operand for step in collect_steps(result) for operand in step.operands)}
    used_values |= {Argument(constant.column) for constant in groups.constants}
    body = [
        *_format_rename_comments("//", identifiers, names),
        *chain.from_iterable(
            [f"const double {name} =", *_format_c_lookup(constant, groups, identifiers[constant.column])]
            for name, constant in zip(identifiers[input_count:], groups.constants)
        ),
        *(f"(void){name};" for column, name in enumerate(identifiers) if Argument(column) not in used_values),
        *(f"const double {variable} = {text};" for variable, text in assignments),
        f"return {writer.get_code(result).text};",
    ]
    types = ["const char *" if _has_text_level(groups.levels.get(i, ())) else "double " for i in range(input_count)]
    arguments = ", ".join(type_name + name for type_name, name in zip(types, identifiers)) or "void"
    headers = "#include <math.h>\n"
    if "const char *" in types:
        headers += "#include <string.h>\n"
    return f"{headers}\ndouble model({arguments})\n{{\n{_indent_lines(body)}}}\n"
