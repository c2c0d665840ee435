import inspect
import json
import pickle
import pickletools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import deap_wn as wn
from tests.primitives.protected import TRACEABLE
from tests.support import generate_random_trees

VERSION_1 = """{"format": "deap_wn.model", "version": 1, "inputs": ["größe", "b"], "ranges": [[0, 1], [2, 3.5]],
"primitives": {"half": ["float"]},
"nodes": [{"function": "pdiv"}, {"primitive": "half"}, {"input": 1}, {"constant": 0.25}]}"""
VERSION_4 = """{"format": "deap_wn.model", "version": 4, "inputs": ["größe", "b"], "ranges": [[0, 1], [2, 3.5]],
"digits": 17, "levels": [null, null], "by_level": [],
"primitives": {"half": {"arguments": ["float"], "trace": {
    "steps": [["div", {"argument": 0}, {"constant": 2}]], "value": {"step": 0}, "failure": {"constant": 0}}}},
"nodes": [{"function": "pdiv"}, {"primitive": "half"}, {"input": 1}, {"constant": 0.25}]}"""
USER_PRIMITIVES = {"half": lambda a: a / 2}
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["add", "half", "input", "float"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["input", "function"]), inner),
    max_leaves=4,
)


def test_version_1_file_loads_and_upgrades():
    model = wn.Model.from_json(VERSION_1, USER_PRIMITIVES)
    assert model.predict([[0, 3]]).tolist() == [6]
    assert json.loads(model.to_json()) == json.loads(VERSION_4)


def test_version_4_trace_overrides_supplied_function():
    for primitives in None, {"half": lambda a: a / 3}:
        model = wn.Model.from_json(VERSION_4, primitives)
        assert model.predict([[0, 3]]).tolist() == [6] and model == wn.Model.from_json(VERSION_1, USER_PRIMITIVES)


@pytest.mark.parametrize("name", TRACEABLE)
def test_stored_trace_matches_original_function(name):
    function = TRACEABLE[name]
    arity = sum(parameter.default is parameter.empty for parameter in inspect.signature(function).parameters.values())
    pset = wn.primitive_set(4)
    pset.addPrimitive(function, arity, name="f")
    tree = wn.parse(f"f({', '.join(pset.arguments[:arity])})", pset)
    X = np.random.default_rng(0).choice([0, 1e-4, -0.5, 2, -3, 800, 1e200], (50, 4))
    loaded = wn.Model.from_json(wn.Model(tree, pset).to_json())
    assert_array_equal(loaded.predict(X), wn.predict([tree], pset, X)[0])


def test_untraced_function_must_reproduce_stored_samples():
    text = create_model_with_primitive(lambda a: a % 2).to_json()
    assert wn.Model.from_json(text, {"f": lambda b: b % 2}).predict([5.5]).tolist() == [2.5]
    with pytest.raises(ValueError, match="'f' is not the one that the model was saved with"):
        wn.Model.from_json(text, {"f": lambda a: a % 3})
    with pytest.raises(ValueError, match=r"user primitives \['f'\]"):
        wn.Model.from_json(text)


def create_doubling_trace(step_count):
    operands = [{"argument": 0}, *({"step": index} for index in range(step_count))]
    steps = [["add", operand, operand] for operand in operands[:-1]]
    return {"steps": steps, "value": operands[-1], "failure": {"constant": 0}}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"div"', '"eval"', "not a built-in function"),
        ('"div"', '"sin"', "not a built-in function"),
        ('"argument": 0', '"argument": 1', "out-of-range operand"),
        ('"argument": 0', '"step": 0', "out-of-range operand"),
        ('"step": 0', '"step": -1', "out-of-range operand"),
        ('"constant": 2', '"constant": "1+1"', "out-of-range operand"),
        ('"failure"', '"other"', "must have the fields"),
        ('"trace"', '"samples"', "list of numbers"),
        ('["float"]', '["str"]', "float, int or bool"),
    ],
)
def test_invalid_trace_is_rejected(old, new, message):
    with pytest.raises(ValueError, match=f"Not a valid model file: in primitive 'half'.*{message}"):
        wn.Model.from_json(VERSION_4.replace(old, new))


@pytest.mark.parametrize(
    ("step_count", "call_count", "message"),
    [(201, 1, "at most 200 steps"), (60, 1, "more than 100,000 nodes"), (15, 40, "over 2,000,000 nodes")],
)
def test_oversized_trace_is_rejected(step_count, call_count, message):
    document = json.loads(VERSION_4)
    document["primitives"]["half"]["trace"] = create_doubling_trace(step_count)
    document["nodes"] = [{"primitive": "half"}] * call_count + [{"input": 0}]
    with pytest.raises(ValueError, match=message):
        wn.Model.from_json(json.dumps(document))


@given(st.integers(0, 2**32), st.lists(st.text(), min_size=2, max_size=2, unique=True))
def test_json_round_trip_preserves_model(seed, names):
    pset = wn.primitive_set(2)
    for tree in generate_random_trees(pset, seed, count=3):
        model = wn.Model(tree, pset, names)
        assert wn.Model.from_json(model.to_json()) == model


def create_model_with_primitive(function):
    pset = wn.primitive_set(1)
    pset.addPrimitive(function, 1, name="f")
    return wn.Model(wn.parse("f(x0) + 1", pset), pset)


def create_scaled_abs(factor):
    return lambda a: factor * abs(a)


@pytest.mark.parametrize(
    "function",
    [USER_PRIMITIVES["half"], create_scaled_abs(2), np.cbrt, lambda a: np.where(a > 0, np.sqrt(abs(a)), 1.5)],
)
def test_model_with_user_primitive_round_trips(function):
    model = create_model_with_primitive(function)
    copies = [
        wn.Model.from_json(model.to_json(), model.pset),
        pickle.loads(pickle.dumps(model)),
        create_model_with_primitive(function),
    ]
    assert len({model, *copies, pickle.loads(pickle.dumps(copies[1]))}) == 1
    assert model != create_model_with_primitive(create_scaled_abs(3))


def test_pickle_references_only_public_names():
    strings = [
        text
        for _, text, _ in pickletools.genops(pickle.dumps(create_model_with_primitive(np.cbrt)))
        if isinstance(text, str)
    ]
    assert strings[:2] == ["deap_wn", "unpickle"] and not any(word.startswith("deap_wn") for word in strings[2:])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_file_loads_with_any_encoding_and_line_ending(tmp_path, encoding, line_end):
    path = tmp_path / "model.json"
    path.write_bytes(VERSION_1.replace("\n", line_end).encode(encoding))
    assert wn.Model.load(path, USER_PRIMITIVES).names == ("größe", "b")
    assert wn.Model.from_json("\ufeff" + VERSION_1, USER_PRIMITIVES).n_nodes == 4


def test_truncated_file_is_rejected():
    for end in range(len(VERSION_1)):
        with pytest.raises(ValueError, match="truncated"):
            wn.Model.from_json(VERSION_1[:end], USER_PRIMITIVES)


@given(st.sampled_from(["version", "inputs", "ranges", "primitives", "nodes", 0, 1, 2, 3]), json_values)
def test_modified_field_is_rejected_or_yields_valid_model(field, value):
    document = json.loads(VERSION_1)
    (document["nodes"] if isinstance(field, int) else document)[field] = value
    try:
        model = wn.Model.from_json(json.dumps(document), USER_PRIMITIVES)
    except ValueError as error:
        assert "model" in str(error) or "tree" in str(error) or "named" in str(error)
    else:
        assert model.predict([[1.0] * len(model.names)]).shape == (1,)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"version": 1', '"version": 5', "version 5.*upgrade"),
        ('"version": 1', '"version": 2', "missing.*digits"),
        ('"version": 1', '"version": 2, "digits": 0', "digits.*from 1 to 17"),
        ('"pdiv"', '"eval"', "unknown"),
        ('"input": 1', '"input": 2', "out-of-range"),
        ("0.25", "NaN", "out-of-range"),
        (', {"constant": 0.25}', "", "ends before"),
        ('"half": [', '"other": [', "user primitives.*other"),
        ('"version"', '"extra": 0, "version"', "extra"),
        ("[0, 1]", "[" * 100_000, "not JSON"),
    ],
    ids=range(10),
)
def test_load_errors_name_the_cause(old, new, message):
    with pytest.raises(ValueError, match=message):
        wn.Model.from_json(VERSION_1.replace(old, new), USER_PRIMITIVES)
