"""The script that wrote ``released/user_functions_*.pickle``, whose objects contain user functions.

Run it with a path to write such a file. It defines its functions in ``__main__``, as a user's script does.
"""

import math
import pickle
import sys

import numpy as np
from deap import gp

import deap_wn as wn

SOURCE = """
half_saturation = 2

def saturate(a):
    return a / (half_saturation + abs(a))

def wrap(a):
    try:
        return math.fmod(a, half_saturation) + sum(1 / a**power for power in (1, 2))
    except ZeroDivisionError:
        return -1
"""
X = np.array([[0.0], [1.0], [4.0]])
EXPECTED = {"traced": [0, 1 / 3, 2 / 3], "untraced": [-1, 3, 0.3125], "estimator": [0, 1, 2]}


def define_functions(source):
    namespace = {"__name__": "__main__", "math": math}
    exec(compile(source, "script.py", "exec"), namespace)
    return namespace


def create_model(function, name="f"):
    pset = gp.PrimitiveSet("main", 1)
    pset.addPrimitive(function, 1, name=name)
    return wn.Model(wn.parse(f"{name}(ARG0)", pset), pset)


def create_pickles():
    """Return one pickle for each object, so that each can be loaded without the others."""
    namespace = define_functions(SOURCE)
    saturate, wrap = namespace["saturate"], namespace["wrap"]
    vars(sys.modules["__main__"]).update(saturate=saturate)
    inputs = np.linspace(1, 3, 8)[:, None]
    estimator = wn.FormulaRegressor("k*saturate(x)", functions=[saturate]).fit(inputs, 3 * saturate(inputs[:, 0]))
    objects = {
        "traced": create_model(saturate),
        "untraced": create_model(wrap),
        "estimator": estimator,
        "unfitted": wn.WNRegressor(callback=wrap),
    }
    return {name: pickle.dumps(value) for name, value in objects.items()}


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        pickle.dump(create_pickles(), file)
