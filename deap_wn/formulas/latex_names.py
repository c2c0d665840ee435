"""Formatting of arbitrary names as single LaTeX math symbols that both pdfTeX and MathJax can typeset."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from .infix import needs_quotes

_QUOTE = r'\texttt{"}'
_CHARACTER_LATEX = {character: "\\" + character for character in "#$%&_{} "} | {
    "\\": r"\backslash ", "^": r"\hat{\ }", "`": r"\grave{\ }", "~": r"{\sim}", "-": r"\text{-}", '"': _QUOTE,
    "°": r"{{}^{\circ}}", "±": r"{\pm}", "×": r"{\times}", "·": r"{\cdot}", "≤": r"{\leq}", "≥": r"{\geq}",
    "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": r"{o\!\!\!/}", "ı": r"\imath ", "ς": r"\varsigma ",
}  # fmt: skip
_GREEK_COMMANDS = """
    alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon varphi chi
    psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
""".split()
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_COMMANDS))
_CHARACTER_LATEX |= {letter: f"\\{name} " for letter, name in _GREEK.items()}
_GREEK |= {name: name for name in (*_GREEK_COMMANDS, "epsilon", "phi")} | {"\N{MICRO SIGN}": "mu"}
"""The LaTeX command for each Greek letter, by character and by name."""
# TeX has no commands for the Greek letters that look like Latin ones.
_CHARACTER_LATEX |= dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX"))
_ACCENTS = {
    "\u0300": "grave", "\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar",
    "\u0306": "breve", "\u0307": "dot", "\u0308": "ddot", "\u030a": "mathring", "\u030c": "check",
}  # fmt: skip
_SCRIPTS = {"<super>": "^", "<sub>": "_"}


def _format_code_point(character: str) -> str:
    return f"{{[U{{+}}{ord(character):04X}]}}"


def _escape_character(character: str) -> str:
    """Return LaTeX for ``character`` that differs from that of every other character."""
    if not (character.isascii() and character.isprintable()):
        return _format_code_point(character)
    # Braces suppress the operator spacing around a symbol.
    return _CHARACTER_LATEX.get(character, character if character.isalnum() else f"{{{character}}}")


def _transliterate_character(character: str, allow_unicode: bool) -> str:
    """Return readable LaTeX for ``character``. Different characters may have the same result."""
    if character.isascii():
        return _escape_character(character)
    if character in _CHARACTER_LATEX:
        return _CHARACTER_LATEX[character]
    base, *marks = list(unicodedata.normalize("NFKD", character))
    if base == character or not set(marks) <= set(_ACCENTS):
        return rf"\text{{{character}}}" if allow_unicode and character.isalpha() else _format_code_point(character)
    text = _transliterate_character(base, allow_unicode)
    for mark in marks:
        text = rf"\{_ACCENTS[mark]}{{{text}}}"
    script = _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0])
    return f"{{{{}}{script}{{{text}}}}}" if script else text


def format_upright(name: str, allow_unicode: bool = False) -> str:
    """Format ``name`` in roman type.

    A character that pdfTeX cannot typeset becomes its code point, unless it is a letter and ``allow_unicode`` is true.
    """
    characters = unicodedata.normalize("NFC", name)
    return r"\mathrm{" + "".join(_transliterate_character(character, allow_unicode) for character in characters) + "}"


def _add_quotes(text: str) -> str:
    return "{" + _QUOTE + text + _QUOTE + "}"


def _format_letter(word: str) -> str | None:
    if word in _GREEK:
        return "\\" + _GREEK[word]
    return word if re.fullmatch("[A-Za-z]", word) else None


def _format_subscripted_letter(name: str) -> str | None:
    """Format a Latin or Greek letter with optional subscripts (rho, x1, E_a, T_max_in); otherwise return None."""
    stem, *subscripts = re.sub(r"^([^\W\d_]+)([0-9]+)", r"\1_\2", name).split("_")
    letter = _format_letter(stem)
    # In LaTeX only e and pi are numbers; E and I are ordinary variables.
    if name in ("e", "pi", "π") or not letter:
        return None
    if not all(part in _GREEK or (part.isascii() and part.isalnum()) for part in subscripts):
        return None
    parts = [_format_letter(part) or (part if part.isdigit() else format_upright(part)) for part in subscripts]
    return f"{letter}_{{{','.join(parts)}}}" if parts else letter


def _format_word(name: str, allow_unicode: bool) -> str:
    text = format_upright(name, allow_unicode)
    return _add_quotes(text) if needs_quotes(name) else text


def check_symbols(symbols: Mapping[str, str], names: Sequence[str]) -> None:
    if not isinstance(symbols, Mapping) or not all(isinstance(text, str) and text.strip() for text in symbols.values()):
        raise TypeError(f"symbols must map names to LaTeX, such as {{'speed': 'v'}}; got {symbols!r}.")
    if unknown_names := [name for name in symbols if name not in names]:
        raise ValueError(f"symbols has {unknown_names}, but the names are {list(names)}.")
    if duplicates := [text for text, count in Counter(symbols.values()).items() if count > 1]:
        raise ValueError(f"symbols assigns {duplicates[0]} to two names.")


def format_variable_names(
    names: Sequence[str], allow_unicode: bool = False, symbols: Mapping[str, str] | None = None
) -> list[str]:
    """Return distinct LaTeX per name: its entry in ``symbols``, a subscripted letter, a word, or quoted text."""
    symbols = {} if symbols is None else symbols
    check_symbols(symbols, names)
    latex_by_name = {
        name: symbols.get(name) or _format_subscripted_letter(name) or _format_word(name, allow_unicode)
        for name in names
    }
    counts = Counter(latex_by_name.values())
    for name in names:
        # Names with the same LaTeX, such as x1 and x_1, are quoted verbatim.
        if counts[latex_by_name[name]] > 1 and name not in symbols:
            latex_by_name[name] = _add_quotes(r"\mathrm{" + "".join(map(_escape_character, name)) + "}")
    return list(latex_by_name.values())
