"""Execute the code blocks of the README and the docs, one page at a time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import deap_wn as wn
from deap_wn.primitives.table import PUBLIC_BUILT_INS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CLUSTER_PAGE = "clusters.md"
OPERATORS_PAGE = "operators.md"

pytestmark = pytest.mark.filterwarnings("ignore:A class named")


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if get_code_blocks(page, "python") and page.name not in (CLUSTER_PAGE, OPERATORS_PAGE)],
    ids=lambda p: p.name,
)
def test_page_code_runs_and_prints(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(get_code_blocks(page, "python")), page.name, "exec"), {"__name__": "__main__"})
    plt.close("all")
    assert capsys.readouterr().out


def test_documented_diff_adds_register_to_example_script():
    script = (ROOT / "examples/plain_deap.py").read_text()
    previous = ""
    for line in get_code_blocks(ROOT / "docs/deap.md", "diff")[0].splitlines():
        if line.startswith("+"):
            retained_context = "" if previous.startswith("-") else previous[1:] + "\n"
            script = script.replace(previous[1:], retained_context + line[1:])
        assert line[1:] in script
        previous = line
    namespace = {"__name__": "__main__"}
    exec(script, namespace)
    best = namespace["halloffame"][0]
    assert (
        best.fitness.values == namespace["evaluate_mean_error"](best) < (0.1,) and 0 <= best.wn_fitness.values[1] < 3.15
    )


def test_documented_operators_reach_regressor_accuracy():
    namespace = {"__name__": "__main__"}
    exec("\n".join(get_code_blocks(ROOT / "docs" / OPERATORS_PAGE, "python")), namespace)
    errors = namespace["test_errors"]
    assert errors["guided"] < 0.02 and errors["regressor"] < 0.02 and errors["register"] < errors["baseline"] / 1.5


def test_documented_table_row_defines_complete_primitive(tmp_path):
    table_path = shutil.copytree(ROOT / "deap_wn", tmp_path / "deap_wn") / "primitives/table.py"
    context, *added = (line[1:] for line in get_code_blocks(ROOT / "docs/contributing.md", "diff")[0].splitlines())
    table_path.write_text(
        table_path.read_text(encoding="utf-8").replace(context, "\n".join([context, *added])), encoding="utf-8"
    )
    program = """
import numpy as np, scipy.special, deap_wn as wn
x, pset = np.linspace(-1, 1, 20), wn.primitive_set(1, ["add", "mul", "erf"])
(tree,) = wn.ConstantFitter(pset, x, 3 * scipy.special.erf(2 * x), steps=20)(wn.parse("erf(1.5*x0)", pset))
model = wn.Model(tree, pset)
print(model.infix(6), model.sympy().has(__import__("sympy").erf), round(model.bounds(0, 9)[1], 6))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert run.stdout == "3*erf(2*x0) True 3.0\n", run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_and_primitive_is_documented():
    api, primitives = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "primitives.md"))
    assert [name for name in wn.__all__ if not re.search(rf"`{name}\b", api)] == []
    assert [name for name in PUBLIC_BUILT_INS if f"`{name}`" not in primitives] == []
