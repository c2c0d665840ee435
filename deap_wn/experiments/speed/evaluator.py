"""The speed of `predict`, compared with Operon, gplearn and ``gp.compile`` on the same random trees."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from deap import gp

from ...machine.evaluation import predict
from ...machine.sets import primitive_set
from .timing import Row, create_regression_data, measure_seconds_interleaved, measure_time_and_memory

FUNCTION_SETS = {
    "arithmetic": ("add", "sub", "mul", "div"),
    "trigonometric": ("add", "sub", "mul", "div", "sin", "cos"),
    "exponential": ("add", "sub", "mul", "div", "exp", "log", "tanh"),
}
Trees = list[gp.PrimitiveTree]


def generate_trees(functions: tuple[str, ...], input_count: int, tree_count: int) -> tuple[Trees, gp.PrimitiveSet]:
    random.seed(0)
    pset = primitive_set(input_count, functions, constants=(-2.0, 2.0))
    return [gp.PrimitiveTree(gp.genHalfAndHalf(pset, 2, 6)) for _ in range(tree_count)], pset


def generate_cases() -> Iterator[tuple[str, Trees, gp.PrimitiveSet, np.ndarray]]:
    for name, functions in FUNCTION_SETS.items():
        trees, pset = generate_trees(functions, 5, 1000)
        for row_count in (20, 1000, 20_000):
            yield name, trees, pset, create_regression_data(row_count, 5)[0]


def prepare_numpy(trees: Trees, pset: gp.PrimitiveSet, X: np.ndarray) -> Callable[[], Any]:
    """Return a callable that evaluates the trees with NumPy on contiguous columns. Compilation is not timed."""
    functions = [gp.compile(tree, pset) for tree in trees]
    columns = list(X.T.copy())
    return lambda: [function(*columns) for function in functions]


def prepare_operon(trees: Trees, pset: gp.PrimitiveSet, X: np.ndarray) -> Callable[[], Any]:
    """Return a callable that runs Operon's float32 ``EvaluateTrees``. Conversion and allocation are not timed."""
    import pyoperon as op

    X_float32 = np.asfortranarray(X, dtype=np.float32)
    dataset = op.Dataset(X_float32)
    hashes = [variable.Hash for variable in sorted(dataset.Variables, key=lambda variable: variable.Index)]

    def convert_node(node: Any) -> Any:
        if node.arity:
            return getattr(op.Node, node.name.capitalize())()
        if not isinstance(node.value, str):
            return op.Node.Constant(node.value)
        variable = op.Node.Variable(1.0)
        variable.HashValue = hashes[pset.arguments.index(node.value)]
        return variable

    operon_trees = [op.Tree([convert_node(node) for node in reversed(tree)]).UpdateNodes() for tree in trees]
    row_range = op.Range(0, len(X))
    output = np.zeros(len(trees) * len(X), np.float32)

    def evaluate() -> np.ndarray:
        op.EvaluateTrees(operon_trees, dataset, row_range, output, 1)
        # dataset does not copy X_float32, so this closure must keep a reference to it.
        return output.reshape(len(trees), len(X_float32))

    return evaluate


def _prepare_gplearn(trees: Trees, X: np.ndarray) -> Callable[[], list[np.ndarray]]:
    """Return a callable that runs gplearn's interpreter with NumPy functions instead of its slower, protected ones."""
    from gplearn._program import _Program
    from gplearn.functions import _Function

    numpy_names = {"sub": "subtract", "mul": "multiply", "div": "divide"}

    def convert_node(node: Any) -> Any:
        if node.arity:
            return _Function(getattr(np, numpy_names.get(node.name, node.name)), node.name, node.arity)
        return int(node.value[1:]) if isinstance(node.value, str) else node.value

    programs = [_Program.__new__(_Program) for _ in trees]
    columns = np.asfortranarray(X)
    for program, tree in zip(programs, trees):
        program.program = list(map(convert_node, tree))
    return lambda: [program.execute(columns) for program in programs]


def _predict_with_gp_compile(trees: Trees, pset: gp.PrimitiveSet, columns: np.ndarray) -> list[np.ndarray]:
    return [gp.compile(tree, pset)(*columns) for tree in trees]


def compare_evaluators() -> Iterator[Row]:
    """predict: 1,000 trees of 5 inputs, one thread (ms)"""
    for name, trees, pset, X in generate_cases():
        calls: dict[str, Callable[[], Any]] = {"deap_wn": partial(predict, trees, pset, X)}
        if find_spec("pyoperon"):
            calls["Operon"] = prepare_operon(trees, pset, X)
            # Float32 round-off changes a few outputs; an incorrect conversion would change the majority.
            assert np.isclose(calls["Operon"](), calls["deap_wn"](), rtol=1e-2, equal_nan=True).mean() > 0.9
        if find_spec("gplearn"):
            calls["gplearn"] = _prepare_gplearn(trees, X)
        calls["gp.compile"] = partial(_predict_with_gp_compile, trees, pset, X.T.copy())
        times_ms = {peer: 1e3 * duration for peer, duration in zip(calls, measure_seconds_interleaved(*calls.values()))}
        ratio = {"Operon / deap_wn": times_ms["Operon"] / times_ms["deap_wn"]} if "Operon" in times_ms else {}
        yield {"functions": name, "rows": len(X)} | times_ms | ratio


def time_predict_by_size() -> Iterator[Row]:
    """predict: sizes and threads, on the trigonometric set"""
    # Load the kernels first, so that they do not count towards peak memory.
    predict(*generate_trees(FUNCTION_SETS["arithmetic"], 1, 1), [0.0])
    for tree_count, row_count, input_count, thread_count in (
        (100, 20, 1, 1), (100, 10_000, 10, 1), (1000, 10_000, 10, 1), (10_000, 10_000, 10, 1), (1000, 10_000, 100, 1),
        (100, 100_000, 10, 1), (100, 1_000_000, 10, 1), (100, 1_000_000, 10, 2), (1, 1_000_000, 100, 1),
    ):  # fmt: skip
        trees, pset = generate_trees(FUNCTION_SETS["trigonometric"], input_count, tree_count)
        call = partial(predict, trees, pset, create_regression_data(row_count, input_count)[0], n_jobs=thread_count)
        yield {
            "trees": tree_count,
            "rows": row_count,
            "inputs": input_count,
            "threads": thread_count,
        } | measure_time_and_memory(call)
