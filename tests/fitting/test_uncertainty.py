import numpy as np

import deap_wn as wn
from deap_wn.fitting.uncertainty import compute_inverse_gram, snap_constants
from deap_wn.machine.derivatives import compute_tree_jacobian
from deap_wn.machine.programs import Programs


def test_jacobian_matches_closed_form():
    x = np.linspace(0.1, 2, 700)
    trees = [wn.Model.from_text(text, ["x"]).tokens for text in ("x + 1", "3*exp(0.5*x) + 2")]
    expected = np.column_stack([np.exp(0.5 * x), 3 * x * np.exp(0.5 * x), np.ones_like(x)])
    np.testing.assert_allclose(
        compute_tree_jacobian(Programs.from_tokens(trees, keep_intermediates=True), x[:, None], tree_index=1), expected
    )


def test_snapping_linear_model_matches_constrained_least_squares():
    rng = np.random.default_rng(0)
    A = rng.normal(1, 1, (50, 3)) * [1, 1e6, 1]
    y = A @ [2, 3.3e-6, 0.5] + rng.normal(0, 0.1, 50)
    np.testing.assert_allclose(compute_inverse_gram(A), np.linalg.inv(A.T @ A))

    def propose_integers(values):
        return values.round()[None], np.full((1, 3), 9.0)

    values, is_fixed = snap_constants(np.linalg.lstsq(A, y)[0], 0.01 * compute_inverse_gram(A), propose_integers)
    assert is_fixed.tolist() == [True, False, False]
    np.testing.assert_allclose(values, [2, *np.linalg.lstsq(A[:, 1:], y - 2 * A[:, 0])[0]])
