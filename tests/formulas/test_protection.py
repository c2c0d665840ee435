import numpy as np
import pytest
import sympy

import deap_wn as wn
from deap_wn.formulas.extrapolation import ExtrapolationRegion
from deap_wn.formulas.protection import clamp_formula, protect_formula

NAMES = ["a", "b", "c"]
RNG = np.random.default_rng(0)
UNIFORM = RNG.uniform(1, 5, (100, 3))
NEAR_ZERO = RNG.uniform(0.01, 5, (100, 3))
HEAVY_TAILED = np.exp(RNG.normal(0, 1.5, (200, 3)))


def parse_tokens(formula):
    return wn.Model.from_text(formula, NAMES).tokens


def create_model(tokens):
    return wn.Model.from_tokens(tokens, NAMES)


@pytest.mark.parametrize("normalized_error", [0.05, 0.5])
@pytest.mark.parametrize(
    "formula",
    [
        "sqrt(a)", "log(a) - log(b)", "log10(a) + log2(b)", "a**1.5", "a**-0.5", "a**-2", "a**b", "a**-b", "b/a",
        "b/(-a)", "inv(sqrt(a))", "gptips_div(a, b)", "log(a)/(b*c)", "1/log(a + 1)",
    ],
)  # fmt: skip
def test_protection_preserves_training_values_and_is_finite_nearby(formula, normalized_error):
    original_model = create_model(parse_tokens(formula))
    protected_model = create_model(protect_formula(parse_tokens(formula), NEAR_ZERO, normalized_error=normalized_error))
    inside = np.vstack([NEAR_ZERO, NEAR_ZERO.min(axis=0), NEAR_ZERO.max(axis=0)])
    np.testing.assert_allclose(protected_model.predict(inside), original_model.predict(inside), rtol=1e-12)
    new_rows = [[0, 0, 0], [-0.01, 0.5, 1], [0, -0.01, 1]]
    assert np.isfinite(protected_model.predict(new_rows)).all()
    assert not np.isfinite(original_model.predict(new_rows)).all()


@pytest.mark.parametrize("normalized_error", [0, 0.01, 0.25])
def test_accurate_formula_with_remote_pole_keeps_unprotected_division(normalized_error):
    protected_model = create_model(protect_formula(parse_tokens("3*a*b/c"), UNIFORM, normalized_error=normalized_error))
    a, b, c = protected_model.symbols
    assert sympy.nsimplify(protected_model.sympy()) == 3 * a * b / c


def test_empirical_fit_is_finite_at_remote_zero():
    assert np.isfinite(
        create_model(protect_formula(parse_tokens("log(a) + b/a"), 60 + UNIFORM, normalized_error=0.5)).predict(
            [[0, 1, 1]]
        )
    )


def test_exact_formula_gets_no_floor_or_ceiling():
    protected_model = create_model(protect_formula(parse_tokens("exp(b)/a"), NEAR_ZERO, normalized_error=1e-9))
    assert protected_model.predict([[1e-9, 300, 1]]) == pytest.approx(np.exp(300) * 1e9)


def test_empirical_fit_is_finite_outside_asin_domain():
    assert np.isfinite(
        create_model(protect_formula(parse_tokens("asin(0.19*a)"), UNIFORM, normalized_error=0.5)).predict([[9, 1, 1]])
    )


def test_integer_power_keeps_sign():
    assert create_model(protect_formula(parse_tokens("a**3"), UNIFORM)).predict([[-2, 1, 1]]) == -8


def test_exponentials_do_not_overflow_on_heavy_tailed_inputs():
    formula = parse_tokens("exp(a) - exp(2*a)")
    assert np.isfinite(
        create_model(protect_formula(formula, 40 * HEAVY_TAILED / HEAVY_TAILED.max())).predict([[1000, 1, 1]])
    )


def test_floor_is_inactive_within_user_domain():
    region = ExtrapolationRegion(UNIFORM, np.array([[0.001] * 3, [5] * 3]))
    assert (
        create_model(protect_formula(parse_tokens("1/a"), region, normalized_error=0.5)).predict([[0.001, 1, 1]])
        == 1000
    )


@pytest.mark.parametrize(
    ("formula", "X", "normalized_error", "is_clamped"),
    [
        ("a*b*c", HEAVY_TAILED, 0.5, True),
        ("a*b*c", HEAVY_TAILED, 0.2, False),
        ("2*a - b", HEAVY_TAILED, 0.7, False),
        ("2*psqrt(a)", HEAVY_TAILED, 0.7, False),
        ("a*b*c", HEAVY_TAILED, 0.01, False),
        ("2*a - b", UNIFORM, 0.7, False),
        ("2*a - b", RNG.normal(size=(300, 3)), 0.7, False),
        ("a + 9*c", np.column_stack([UNIFORM[:, :2], np.arange(100) < 5]), 0.7, False),
        ("a*b/c**2", UNIFORM, 0.2, False),
    ],
)
def test_clamp_applies_only_to_diverging_empirical_fit(formula, X, normalized_error, is_clamped):
    original_model = create_model(parse_tokens(formula))
    y = original_model.predict(X)
    remote_row = [[1e6, 1, 1]]
    protected_model = create_model(
        clamp_formula(original_model.tokens, ExtrapolationRegion(X), y, normalized_error=normalized_error)
    )
    np.testing.assert_array_equal(protected_model.predict(X), y)
    assert protected_model.predict(remote_row) == (
        y.max() + np.ptp(y) if is_clamped else original_model.predict(remote_row)
    )


def test_spike_between_rows_is_clamped():
    spiked = parse_tokens("a + 1e9*exp(-1e12*(b - 3)**2)")
    y = UNIFORM[:, 0]
    protected_model = create_model(clamp_formula(spiked, ExtrapolationRegion(UNIFORM), y, normalized_error=0.1))
    assert protected_model.predict([[1, 3, 1]]) == y.max() + np.ptp(y)


def test_large_formula_gets_floor_at_moderate_error():
    large_formula = parse_tokens("1/a" + " + 0.1*b" * 8)
    assert np.isfinite(create_model(protect_formula(large_formula, UNIFORM, normalized_error=0.1)).predict([[0, 1, 1]]))
