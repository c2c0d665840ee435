"""User functions in pickles load as the same function on any Python version, or raise."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose

import deap_wn as wn
from deap_wn.serialization import function_serialization
from tests.stored.scripts import RELEASED_DIRECTORY, create_script_toolbox
from tests.stored.user_functions import EXPECTED, SOURCE, X, create_model, define_functions

INPUTS = np.linspace(1, 3, 12)[:, None]
CACHE_TAG = sys.implementation.cache_tag.encode()


def simulate_other_python(pickled, old_name, new_name):
    """Return ``pickled`` with another version's tag, and a function renamed so that its definition is not found."""
    return pickled.replace(CACHE_TAG, b"cpython-399").replace(old_name.encode(), new_name.encode())


def define_in_main(monkeypatch, source, *names):
    namespace = define_functions(source)
    for name in names:
        monkeypatch.setattr(sys.modules["__main__"], name, namespace[name], raising=False)
    return namespace


@pytest.mark.parametrize(
    ("body", "other_body"),
    [
        ("return a / (2 + abs(a))", "return a * (5 - abs(a))"),
        ("return a * 2", "return a * 3"),
        ("return a * 2", "return a * 2.0"),
        ("return a * 1.5", "return a * -1.5"),
        ("return a - 1.5", "return 1.5 - a"),
        ("return a + 1.5", "return a * 1.5"),
        ("return math.sin(math.cos(a))", "return math.cos(math.sin(a))"),
        ("return 1 if a < 2 else 0", "return 1 if a <= 2 else 0"),
        ("return 1 if a else 0", "return 1 if not a else 0"),
        ("return (a if a else 1) + 2", "return a if a else 1 + 2"),
        ("return sum(a * k for k in (1, 2))", "return sum(a + k for k in (1, 2))"),
        ("try: return 1 / a\n except ValueError: return 0", "try: return 1 / a\n except ValueError: return 1"),
        ("b = 1 / a\n try: return 2 / b\n except: return 0", "try:\n  b = 1 / a\n  return 2 / b\n except: return 0"),
    ],
)
def test_other_python_binds_only_equivalent_definition(body, other_body, request, monkeypatch):
    suffix = abs(hash(request.node.name))
    old_name, new_name = f"old_{suffix}", f"new_{suffix}"
    original = define_functions(f"def {old_name}(a):\n {body}")[old_name]
    pickled = simulate_other_python(function_serialization.dumps(original), old_name, new_name)

    define_in_main(monkeypatch, f"def {new_name}(a):\n {other_body}", new_name)
    with pytest.raises(function_serialization.UndefinedFunctionError, match=f"function {new_name}, from line 1"):
        function_serialization.loads(pickled)
    define_in_main(monkeypatch, f"# Moved and documented.\ndef {new_name}(a):\n 'Text.'\n {body}", new_name)
    assert function_serialization.loads(pickled)(2.0) == original(2.0)


def test_other_python_finds_inline_lambda_in_script(tmp_path):
    script = f"""
import sys
from {function_serialization.__name__} import dumps, loads
pickled = dumps([lambda a: a + 1, lambda a: a - 1][1])
print(loads(pickled.replace(sys.implementation.cache_tag.encode(), b"cpython-399"))(5))
"""
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "4\n"


@pytest.mark.parametrize("dumps", [function_serialization.dumps, cloudpickle.dumps])
def test_function_from_same_python_loads_without_definition(dumps):
    pickled = dumps(define_functions("def here(a):\n    return a * 1.5")["here"]).replace(b"here", b"away")
    assert function_serialization.loads(pickled)(2) == pickle.loads(pickled)(2) == 3


@pytest.mark.parametrize("name", ["v1_py314", "v2_py314", "v2_py315"])
def test_each_pickle_version_loads_with_script_definitions(name, monkeypatch):
    namespace = define_in_main(monkeypatch, SOURCE, "saturate", "wrap")
    namespace["half_saturation"] = 7
    pickles = pickle.loads((RELEASED_DIRECTORY / f"user_functions_{name}.pickle").read_bytes())
    for key, expected in EXPECTED.items():
        assert_allclose(pickle.loads(pickles[key]).predict(X), expected)
    assert pickle.loads(pickles["unfitted"]).callback(1.0) == 3


def test_traced_primitives_from_other_python_ignore_different_definitions():
    other_version = "py315" if sys.version_info[:2] == (3, 14) else "py314"
    program = """
import pickle, sys
def saturate(a): return a * (half_saturation - abs(a))
def wrap(a): return a
pickles = pickle.load(sys.stdin.buffer)
estimator = pickle.loads(pickles["estimator"])
print(pickle.loads(pickles["traced"]).predict([2.0])[0], estimator.predict([[2.0]])[0].round(9))
print(estimator.fit([[2.0], [6.0], [8.0]], [5.0, 7.5, 8.0]).constants_.value["k"].round(9), flush=True)
pickle.loads(pickles["untraced"])
"""
    pickled = (RELEASED_DIRECTORY / f"user_functions_v2_{other_version}.pickle").read_bytes()
    result = subprocess.run([sys.executable, "-c", program], input=pickled, capture_output=True)
    assert result.stdout.split() == [b"0.5", b"1.5", b"10.0"], result.stderr
    assert b"UndefinedFunctionError: The pickle has your function wrap" in result.stderr


def test_estimators_load_without_importing_user_functions(tmp_path, monkeypatch):
    source = SOURCE + "\nimport math\ndef compute_loss(y, prediction):\n    return abs(y - prediction)\n"
    (tmp_path / "user_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("user_module")
    del sys.modules["user_module"]
    estimators = [
        wn.FormulaRegressor("k*wrap(x)", functions=(module.wrap,)).fit(INPUTS, [3 * module.wrap(x) for [x] in INPUTS]),
        wn.WNRegressor(functions=["add", module.saturate], loss=module.compute_loss, callback=lambda status: 5),
    ]
    program = """
import pickle, sys
fitted, unfitted = pickle.load(sys.stdin.buffer)
print(fitted.predict([[1.0]])[0].round(9), fitted.functions[0](1.0), type(fitted.functions).__name__)
print(unfitted.functions[0], unfitted.functions[1](2), unfitted.loss(1, 4), unfitted.callback(None))
"""
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(estimators))
    assert output.decode().split() == ["9.0", "3.0", "tuple", "add", "0.5", "3", "5"]


def test_front_with_traced_primitive_loads_without_definition():
    pset = wn.primitive_set(1, ["add", "mul"], constants=(-1, 1))
    pset.addPrimitive(define_functions("def defined(a):\n return a / (1 + abs(a))")["defined"], 1, name="f")
    toolbox = create_script_toolbox(pset, (-1.0,))
    wn.register(toolbox, pset, INPUTS, INPUTS[:, 0] / (1 + INPUTS[:, 0]))
    front = pickle.loads(simulate_other_python(pickle.dumps(wn.Front(toolbox)), "defined", "missing"))
    individual = type(toolbox.individual())(wn.parse("f(x0)", pset))
    individual.fitness.values = toolbox.evaluate(individual)
    front.update([individual])
    assert_allclose(front.best().predict([3.0]), 0.75)


def test_unpicklable_traceable_parameter_is_stored_as_trace():
    source = "import threading, types\nstate = types.SimpleNamespace(k=2, lock=threading.Lock())\n"
    function = define_functions(source + "def scale(a): return state.k * a")["scale"]
    assert pickle.loads(pickle.dumps(wn.WNRegressor(functions=[function]))).functions[0](3) == 6


def test_callback_that_reads_its_estimator_raises_pickling_error():
    namespace = define_functions("def report(status): return estimator.max_steps")
    namespace["estimator"] = wn.WNRegressor(callback=namespace["report"])
    with pytest.raises(pickle.PicklingError, match="report.*reads the object that contains it"):
        pickle.dumps(namespace["estimator"])


def test_function_with_lock_is_stored_by_name_and_verified(tmp_path, monkeypatch):
    source = "import threading\nlock, period = threading.Lock(), 2\ndef wrap(a):\n with lock: return a % period"
    (tmp_path / "locking_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("locking_module")
    pickled = pickle.dumps(create_model(module.wrap))
    assert pickle.loads(pickled).predict([5.0]).tolist() == [1]
    module.period = 3
    with pytest.raises(ValueError, match="not the one that the model was saved with"):
        pickle.loads(pickled)


def test_estimator_loads_without_undefined_callback():
    callback = define_functions("def told(s):\n    pass")["told"]
    regressor = wn.WNRegressor(max_steps=20, random_state=0, callback=callback).fit(INPUTS, 2 * INPUTS[:, 0])
    with pytest.warns(UserWarning, match="without its callback"):
        loaded = pickle.loads(simulate_other_python(pickle.dumps(regressor), "told", "lost"))
    assert loaded.callback is None and loaded.model_ == regressor.model_
