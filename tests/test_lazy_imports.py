"""Python 3.15's lazy imports behave as eager ones. The source is in strings, as Python 3.14 cannot parse it."""

import os
import pickle
import subprocess
import sys

import pytest

import deap_wn as wn
from deap_wn.evolution.checkpoints.fingerprints import compute_fingerprint
from deap_wn.evolution.island_tasks import ToolboxFactory
from tests.stored.scripts import RELEASED_DIRECTORY
from tests.stored.user_functions import create_model, define_functions

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")


def define_function(import_statement, expression):
    return define_functions(f"{import_statement}\ndef f(a): return {expression}")["f"]


@pytest.mark.parametrize(
    ("import_statement", "call"), [("lazy from math import sqrt", "sqrt(a)"), ("lazy import numpy", "numpy.sqrt(a)")]
)
def test_lazy_import_on_rare_branch_is_traced(import_statement, call):
    model = create_model(define_function(import_statement, f"a if a < 1e6 else {call}"))
    assert wn.primitive_report(model.pset).traced == ("f",)
    assert model.predict([2, 4e6]).tolist() == [2, 2000]


def test_function_with_unresolved_lazy_import_is_pickled():
    arguments = "lazy from math import fmod", "fmod(a, 3)"
    estimator = wn.WNRegressor(callback=define_function(*arguments))
    assert pickle.loads(pickle.dumps(estimator)).callback(5) == 2
    function = define_function(*arguments)
    assert pickle.loads(pickle.dumps(ToolboxFactory(lambda: function(5)))).make_toolbox() == 2


def test_resolving_lazy_import_preserves_fingerprint():
    function = define_function("lazy from math import fmod", "fmod(a, 3)")
    expected = compute_fingerprint(function)
    function(5)
    assert compute_fingerprint(function) == expected


def test_package_works_when_every_import_is_lazy():
    program = """
import sys
import joblib
import deap_wn as wn
print(wn.Model.from_text("2*x", ["x"]).predict([1.0])[0], joblib.load(sys.argv[1]).model_.n_nodes > 0)
"""
    environment = os.environ | {"PYTHON_LAZY_IMPORTS": "all"}
    command = [sys.executable, "-c", program, RELEASED_DIRECTORY / "wn.joblib"]
    assert subprocess.check_output(command, env=environment, text=True) == "2.0 True\n"
