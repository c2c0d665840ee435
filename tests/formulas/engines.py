"""Runs exported code in its target environment. An engine maps models and ``X`` to an array (models, rows)."""

import ctypes
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pytest

SHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
OFFICE_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE_NAMESPACE = "http://schemas.openxmlformats.org/package/2006"


def run_program(program, *arguments, directory):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    result = subprocess.run(
        [program, *arguments], cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == 0, (result.stdout + result.stderr)[-2000:]


def typeset_latex(body, directory):
    """Compile ``body`` with pdfTeX, assert that every character was typeset, and return the log."""
    page = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (directory / "page.tex").write_text(page, encoding="ascii")
    run_program("pdflatex", "-halt-on-error", "-no-shell-escape", "page.tex", directory=directory)
    log = (directory / "page.log").read_text(errors="replace")
    assert "Missing character" not in log
    return log


def compile_python_function(model):
    namespace = {}
    exec(model.code("python").encode(), namespace)
    return namespace["model"]


def evaluate_in_python(models, X, _directory):
    return np.array([compile_python_function(model)(*X.T) for model in models])


def evaluate_in_c(models, X, directory):
    sources = (f"#define model model{i}\n{model.code('c')}#undef model\n" for i, model in enumerate(models))
    (directory / "models.c").write_text(
        "#include <stdio.h>\n#include <complex.h>\n" + "".join(sources), encoding="ascii"
    )
    flags = "-O1 -ffp-contract=off -Wall -Wextra -Werror -pedantic -trigraphs -shared -fPIC".split()
    run_program("cc", *flags, "models.c", "-o", "models.so", "-lm", directory=directory)
    library = ctypes.CDLL(directory / "models.so")
    signature = ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + X.shape[1]))
    functions = (signature((f"model{i}", library)) for i in range(len(models)))
    return np.array([[function(*row) for row in X.tolist()] for function in functions])


def write_workbook(path, rows):
    def format_relationship(relationship_type, target):
        relationship = f'<Relationship Id="one" Type="{OFFICE_NAMESPACE}/{relationship_type}" Target="{target}"/>'
        return f'<Relationships xmlns="{PACKAGE_NAMESPACE}/relationships">{relationship}</Relationships>'

    content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{PACKAGE_NAMESPACE}/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{content_type}.sheet.main+xml"/>'
        f'<Override PartName="/xl/sheet.xml" ContentType="{content_type}.worksheet+xml"/></Types>',
        "_rels/.rels": format_relationship("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": format_relationship("worksheet", "sheet.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{SHEET_NAMESPACE}" xmlns:r="{OFFICE_NAMESPACE}">'
        '<sheets><sheet name="data" sheetId="1" r:id="one"/></sheets></workbook>',
        "xl/sheet.xml": f'<worksheet xmlns="{SHEET_NAMESPACE}"><sheetData>{"".join(rows)}</sheetData></worksheet>',
    }
    with zipfile.ZipFile(path, "w") as file:
        for name, text in parts.items():
            file.writestr(name, text)


def get_column_letters(column):
    return (get_column_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def format_cell(value):
    if isinstance(value, str):
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return f"<c><v>{value!r}</v></c>"


def evaluate_in_calc(models, X, directory):
    """Write each formula next to the first data row of a workbook, fill it down and recalculate. Errors become NaN."""
    columns = [get_column_letters(X.shape[1] + i) for i in range(len(models))]
    formulas = [escape(model.code("spreadsheet").removeprefix("=")) for model in models]
    formula_cells = (
        f'<c><f t="shared" si="{i}" ref="{column}2:{column}{len(X) + 1}">{formula}</f></c>'
        for i, (column, formula) in enumerate(zip(columns, formulas))
    )
    filled_cells = "".join(f'<c><f t="shared" si="{i}"/></c>' for i in range(len(models)))
    inputs = ["".join(map(format_cell, row)) for row in X.tolist()]
    rows = [
        f'<row r="{i + 2}">{cells}{filled_cells if i else "".join(formula_cells)}</row>'
        for i, cells in enumerate(inputs)
    ]
    write_workbook(directory / "models.xlsx", rows)
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    run_program(
        "soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "out", "models.xlsx", directory=directory
    )
    sheet = ElementTree.fromstring(zipfile.ZipFile(directory / "out/models.xlsx").read("xl/worksheets/sheet1.xml"))
    values = [
        [np.nan if cell.get("t") == "e" else float(cell.find(f"{{{SHEET_NAMESPACE}}}v").text) for cell in row]
        for row in sheet.iter(f"{{{SHEET_NAMESPACE}}}row")
    ]
    return np.array(values).T[X.shape[1] :]
