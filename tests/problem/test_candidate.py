import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from deap_wn import Model
from deap_wn.primitives.table import PUBLIC_BUILT_INS
from deap_wn.problem.candidate import Candidate
from deap_wn.problem.template import Template

INPUTS = ("x", "a, (b")
SLOT_EXPRESSIONS = {"f": "sin({0}) + 0.3*{0}", "g": "{0} - 0.7*{1}"}


def extend_pairs(pairs):
    """Return a strategy for pairs of a form and the same formula with its slots inlined."""

    def generate_calls(form, formula):
        def format_pair(arguments):
            form_arguments = [pair[0] for pair in arguments]
            formula_arguments = [f"({pair[1]})" for pair in arguments]
            return form.format(*form_arguments), f"({formula})".format(*formula_arguments)

        return st.tuples(pairs, pairs).map(format_pair)

    primitive_calls = [generate_calls(text, text) for text in ("({0})*({1})", "max({0}, {1})")]
    return st.one_of(
        generate_calls("f({0})", SLOT_EXPRESSIONS["f"]),
        generate_calls("g ({0}, {1})", SLOT_EXPRESSIONS["g"]),
        *primitive_calls,
    )


@settings(derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from([("x", "x"), ("`a, (b`", "`a, (b`"), ("k", "1.5")]), extend_pairs, max_leaves=8))
def test_candidate_formula_equals_form_with_slots_inlined(texts):
    template = Template.parse(texts[0], INPUTS, {}, PUBLIC_BUILT_INS)
    expressions = {
        f: Model.from_text(SLOT_EXPRESSIONS[f.name].format("u", "v"), ["u", "v"]).tokens for f in template.slots
    }
    candidate = Candidate.from_template(template, expressions, "search")
    values = candidate.formula.flat_values
    values[: len(template.form.constants)] = 1.5
    instantiated = Model.from_tokens(candidate.replace_values(values).formula.tokens, INPUTS)
    X = np.random.default_rng(0).normal(size=(5, 2))
    np.testing.assert_array_equal(instantiated(X), Model.from_text(texts[1], INPUTS)(X))
