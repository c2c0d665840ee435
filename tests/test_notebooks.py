import shutil
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=[path.stem for path in NOTEBOOKS])


@parametrize_notebooks
def test_notebook_executes_without_errors(path, tmp_path):
    for directory in ("notebooks", "results"):
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns(".*"))
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path / "notebooks", timeout=300)

    # A widget captures exceptions in its output, so the cell does not fail.
    widgets = notebook.metadata.get("widgets", {}).get("application/vnd.jupyter.widget-state+json", {})
    outputs = [output for widget in widgets.get("state", {}).values() for output in widget["state"].get("outputs", [])]
    assert [output for output in outputs if output["output_type"] == "error"] == []


@parametrize_notebooks
def test_notebook_is_small_and_saved_after_sequential_execution(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any(cell.outputs for cell in cells)
    assert path.stat().st_size < 1_000_000
