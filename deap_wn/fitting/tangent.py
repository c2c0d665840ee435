"""`TangentModel`: a formula linearised in its constants, so that a refit costs one Gauss-Newton step."""

from functools import cached_property

import numpy as np

from ..machine.derivatives import compute_tree_jacobian
from ..machine.programs import Programs
from ..machine.tokens import Tokens
from .uncertainty import compute_inverse_gram


class TangentModel:
    """The first-order expansion of ``formula`` in its constants, on the rows ``X``."""

    def __init__(self, formula: Tokens, X: np.ndarray) -> None:
        self.formula = formula
        self.X = X

    @cached_property
    def _program(self) -> Programs:
        return Programs.from_tokens([self.formula], keep_intermediates=True)

    @cached_property
    def values(self) -> np.ndarray:
        return self._program.predict(self.X)[0]

    @cached_property
    def _jacobian(self) -> np.ndarray:
        derivatives = compute_tree_jacobian(self._program, self.X)
        return np.where(np.isfinite(derivatives), derivatives, 0.0)

    def refit_predictions(
        self, y: np.ndarray, sqrt_weights: np.ndarray, is_used: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit the rows in ``is_used``, and return all the predictions and their variances.

        Each variance is relative to the noise variance of its row. For a row in ``is_used``, it is the leverage.
        """
        weighted = self._jacobian * sqrt_weights[:, None]
        inverse = compute_inverse_gram(weighted[is_used])
        step = inverse @ (np.where(is_used, (y - self.values) * sqrt_weights, 0.0) @ weighted)
        return self.values + self._jacobian @ step, np.einsum("ij,ij->i", weighted @ inverse, weighted)
