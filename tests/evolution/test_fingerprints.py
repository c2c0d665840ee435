import os
import subprocess
import sys

import pytest

from deap_wn.evolution.checkpoints.fingerprints import compute_fingerprint

SCRIPT = """
import functools, itertools, logging, math, multiprocessing.dummy, operator, random, threading
import numba, numpy as np, pandas as pd
from deap import base, creator, gp, tools
import deap_wn as wn

SCALE, NAMES, POINTS = 2.0, {"a", "b", "c"}, [0.1, 0.2]
frame = pd.DataFrame({"x": [1.0, 2.0, 4.0], "label": ["p", "q", "r"]})
calls, seen, log, call_ids, lock, rng = 0, {}, [], itertools.count(), threading.Lock(), np.random.default_rng()
pset = wn.primitive_set(1)
error = wn.ErrorObjective(pset, frame.x.to_numpy(), frame.x, "mse")
toolbox = base.Toolbox()
toolbox.register("expr", gp.genGrow, pset, 0, 3)
toolbox.register("draw", random.uniform, -1, 1)
toolbox.register("unused", max, 7)

class Counter:
    step = 10
    def __init__(self, start):
        self.start, self.count, self.history = start, 0, []
    def __call__(self):
        self.count += 1
        self.history.append(self.step + self.start)
counter = Counter(5)

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

@numba.njit
def compiled(a):
    return a + 0.25

def helper(a, shift=1.5):
    try:
        return math.sin(a) + shift
    except ValueError:
        return compiled(a)

def evaluate(tree):
    global calls
    calls += 1
    with lock:
        seen[calls] = next(call_ids), rng.random(), random.random(), toolbox.expr(), toolbox.draw(), counter()
    log.append(tree)
    logging.getLogger("run").debug("called")
    if tree in {"u", "v", "w"} or tree in NAMES:
        return error(wn.parse("x0", pset))
    return sum(SCALE * helper(x) for x in POINTS) + factorial(3) + frame.x.sum()

evaluate = tools.DeltaPenalty(bool, 99)(evaluate)
"""


def define_function(source, name="f"):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace[name]


def hash_script(source):
    return compute_fingerprint(define_function(source, "evaluate"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import deap_wn as wn", "import deap_wn as wn\n\n# A comment moves every line.\n"),
        ("    try:\n        return math", '    """A docstring."""\n    try: return math'),
        ("max, 7", "max, 8"),
        ("evaluate = tools", "evaluate('u'), evaluate('z')\nevaluate = tools"),
    ],
)
def test_fingerprint_ignores_layout_and_runtime_state(old, new):
    assert old in SCRIPT and hash_script(SCRIPT.replace(old, new)) == hash_script(SCRIPT)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2.0", "= 2.5"), ('"c"', '"d"'), ('"w"', '"x"'), ("0.2]", "0.3]"), ("4.0]", "5.0]"), ('"mse"', '"mae"'),
        ("0, 3)", "0, 4)"), ("step = 10", "step = 11"), ("Counter(5)", "Counter(6)"), ("else 1", "else 2"),
        ("0.25", "0.5"), ("=1.5", "=1.6"), ("math.sin", "math.cos"), ("ValueError", "OSError"), ("99", "98"),
        ("SCALE * helper", "SCALE / helper"), ("primitive_set(1)", "primitive_set(1, ['add'])"),
        ("random.uniform", "random.randint"),
    ],
)  # fmt: skip
def test_fingerprint_covers_every_referenced_value(old, new):
    assert SCRIPT.count(old) == 1 and hash_script(SCRIPT.replace(old, new)) != hash_script(SCRIPT)


def test_fingerprint_is_independent_of_hash_seed():
    program = (
        SCRIPT
        + f"from {compute_fingerprint.__module__} import {compute_fingerprint.__name__} as compute; "
        + "print(compute(evaluate))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == hash_script(SCRIPT)


@pytest.mark.parametrize(
    "mutation", ["seen[x] = x", "y = x + 1; seen[x] = y", "seen[str(x)] = 1", "seen.setdefault(x, x)", "log.append(x)"]
)
def test_fingerprint_ignores_cache_in_default_argument(mutation):
    function = define_function(f"def f(x, seen={{}}, log=[]):\n    {mutation}")
    expected = compute_fingerprint(function)
    function(3)
    assert compute_fingerprint(function) == expected


@pytest.mark.parametrize(
    ("source", "equivalent", "different"),
    [
        ("def f(a, b): return a - b", "def f(a, b): return (a\n - b)", "def f(a, b): return b - a"),
        ("def f(a, b): y = a; return y", "def f(a, b):\n y = a\n return y", "def f(a, b): y = b; return y"),
        ("def f():\n class C: k = 1", "\n\ndef f():\n class C: k = 1", "def f():\n class C: k = 2"),
    ],
)
def test_fingerprint_ignores_line_breaks(source, equivalent, different):
    expected = compute_fingerprint(define_function(source))
    assert (
        expected == compute_fingerprint(define_function(equivalent)) != compute_fingerprint(define_function(different))
    )
