"""A model keeps the values that its primitives read when it was created."""

import gc
import pickle
import sys
from types import ModuleType

import numpy as np
import pytest
from deap import gp
from numpy.testing import assert_allclose

import deap_wn as wn
from tests.stored.user_functions import create_model

SETTINGS_CLASS = "class Settings:\n k = 2\n def get(self): return self.k\nsettings = Settings()"
STATES = {
    "global": ("k = 2", "k", "k = 5"),
    "closure": ("def make(k): return lambda: k\nget = make(2)", "get()", "get.__closure__[0].cell_contents = 5"),
    "helper": ("def get(): return 2", "get()", "def get(): return 5"),
    "default": ("def get(k=[2]): return k[0]", "get()", "get.__defaults__[0][0] = 5"),
    "nested dictionary": ("settings = {'k': [2]}", "settings['k'][0]", "settings['k'][0] = 5"),
    "array": ("import numpy\nk = numpy.array([2.0])", "k[0]", "k[0] = 5"),
    "instance attribute": (SETTINGS_CLASS + "\nsettings.k = 2", "settings.get()", "settings.k = 5"),
    "class attribute": (SETTINGS_CLASS, "settings.get()", "Settings.k = 5"),
    "property": ("k = 2\nclass C:\n value = property(lambda self: k)\nc = C()", "c.value", "k = 5"),
    "dataclass": (
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass C:\n k: int\nc = C(2)", "c.k", "c.k = 5",
    ),
    "module attribute": ("import user_script\nk = 2", "user_script.k", "k = 5"),
    "partial": ("import functools\nk = [2]\nget = functools.partial(sum, k)", "get()", "k[0] = 5"),
    "cached helper": ("import functools\nk = 2\nget = functools.lru_cache(0)(lambda: k)", "get()", "k = 5"),
    "library decorator": ("import numpy\nk = 2\nget = numpy.errstate(all='ignore')(lambda: k)", "get()", "k = 5"),
    "vectorized helper": ("import numpy\nk = 2\nget = numpy.vectorize(lambda _: k, [float])", "get(0)", "k = 5"),
    "library object": ("import numpy\nline = numpy.poly1d([2.0])", "line(0)", "line[0] = 5"),
}  # fmt: skip


@pytest.fixture
def run_in_script(monkeypatch):
    """A function that executes source code in an importable user module, and returns the module."""
    module = ModuleType("user_script")
    monkeypatch.setitem(sys.modules, "user_script", module)

    def run_source(source):
        exec(source, vars(module))
        return module

    return run_source


@pytest.mark.parametrize("operand", ["a", "(a % 100)"], ids=["traceable", "untraceable"])
@pytest.mark.parametrize("state", STATES)
def test_model_is_unaffected_by_later_state_changes(run_in_script, state, operand):
    setup, expression, mutation = STATES[state]
    function = run_in_script(f"{setup}\ndef scale(a): return {expression} * {operand}").scale
    model = create_model(function)
    run_in_script(mutation)
    later_model = create_model(function)
    loaded_model = pickle.loads(pickle.dumps(model))
    assert model.predict([3.0]) == loaded_model.predict([3.0]) == gp.compile(model.tree, model.pset)(3.0) == 6
    assert later_model.predict([3.0]) == 15
    assert loaded_model == model != later_model


@pytest.mark.parametrize("operand", ["a", "(a % 100)"], ids=["traceable", "untraceable"])
def test_model_is_unaffected_by_changes_to_locally_imported_module(run_in_script, operand):
    script = run_in_script(f"k = 2\ndef scale(a):\n from user_script import k\n return k * {operand}")
    model = create_model(script.scale)
    script.k = 5
    assert model.predict([3.0]) == 6


def test_discarding_model_does_not_finalize_user_object(run_in_script):
    script = run_in_script("""
import io
class Log:
    def __init__(self): self.file = io.BufferedWriter(io.BytesIO())
    def __del__(self): self.file.close()
log = Log()
def wrap(a): return a % 2 + log.file.tell()
""")
    assert create_model(script.wrap).predict([3.0]) == 1
    gc.collect()
    assert not script.log.file.closed


def test_primitive_can_read_global_by_string_name(run_in_script):
    script = run_in_script("k = 2\ndef scale(a): return eval('k * a') + globals()['k']")
    model = create_model(script.scale)
    script.k = 5
    assert model.predict([3.0]) == 8


@pytest.mark.parametrize("function", [lambda a: a / (1 + abs(a)), lambda a: a % 2], ids=["traceable", "untraceable"])
def test_model_keeps_original_pset_while_primitives_are_unchanged(function):
    pset = gp.PrimitiveSet("main", 1)
    pset.addPrimitive(function, 1, name="f")
    model = wn.Model(wn.parse("f(ARG0)", pset), pset)
    assert model.pset is pset and model.tree[0] is pset.mapping["f"]


@pytest.mark.parametrize("magnitude", ["abs(a)", "abs(a) % 100"], ids=["traceable", "untraceable"])
@pytest.mark.parametrize("estimator_type", [wn.FormulaRegressor, wn.WNRegressor])
def test_each_fit_freezes_current_value_of_global(run_in_script, estimator_type, magnitude):
    script = run_in_script(f"def saturate(a): return a / (k + {magnitude})")
    x = np.linspace(0.1, 8, 30)
    estimators = []
    for script.k in (1.0, 4.0):
        if estimator_type is wn.FormulaRegressor:
            estimator = wn.FormulaRegressor("V*saturate(x)", functions=[script.saturate])
        else:
            functions = ["add", "mul", script.saturate]
            estimator = wn.WNRegressor(functions=functions, initial_formula="saturate(x0)", max_steps=5, random_state=0)
        estimators.append(estimator.fit(x[:, None], 3 * x / (script.k + x)))
    script.k = 9.0
    assert all("saturate(" in str(estimator.model_) for estimator in estimators)
    assert_allclose([estimator.predict([[1.0]]).item() for estimator in estimators], [1.5, 0.6])


def test_loaded_estimator_warm_starts_without_duplicating_primitive(run_in_script):
    functions = ["add", "mul", run_in_script("def saturate(a): return a / (1 + abs(a))").saturate]
    x = np.linspace(0.1, 8, 30)
    estimator = wn.WNRegressor(functions=functions, initial_formula="saturate(x0)", max_steps=5, random_state=0)
    loaded = pickle.loads(pickle.dumps(estimator.fit(x[:, None], 3 * x / (1 + x))))
    loaded.set_params(warm_start=True, initial_formula=None).fit(x[:, None], 3 * x / (1 + x))
    assert loaded.model_.infix() == "3*saturate(x0)"
