"""`NoiseEstimate`: an estimate of the target's noise model and outliers, from the residuals of some formulas."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..machine.tokens import Tokens
from .alternatives.target_transforms import TransformedTargetFitter, select_monomial_columns
from .dataset import Dataset
from .noise_kinds import AdditiveNoise, Phase, select_initial_kind, select_most_likely_kind
from .outliers import OutlierOptions, find_outliers
from .tangent import TangentModel

MAX_SIZE_RATIO = 0.7
"""Each reference formula has at most this fraction of the previous one's nodes."""
POWER_LAW_ROW_COUNT = 128
KIND_SELECTION_ROW_COUNT = 1250
BATCH_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """A kind of noise and, for each row, whether its target is an outlier and the best formula's prediction."""

    kind: AdditiveNoise
    outlier_mask: np.ndarray
    predictions: np.ndarray

    @classmethod
    def create_initial(cls, kinds: Sequence[AdditiveNoise], y: np.ndarray) -> NoiseEstimate:
        """Return the estimate to use before any formula is fitted."""
        kind, predictions = select_initial_kind(kinds, y)
        return cls(kind, np.zeros(len(y), bool), predictions)

    def select_rows(self, indices: np.ndarray) -> NoiseEstimate:
        return NoiseEstimate(self.kind, self.outlier_mask[indices], self.predictions[indices])

    def replace_rows(self, indices: np.ndarray, subset: NoiseEstimate) -> NoiseEstimate:
        """Return a copy with the kind of ``subset``, and with its values in the rows at ``indices``."""
        outlier_mask = self.outlier_mask.copy()
        outlier_mask[indices] = subset.outlier_mask
        predictions = self.predictions.copy()
        predictions[indices] = subset.predictions
        return NoiseEstimate(subset.kind, outlier_mask, predictions)

    def rescale_target(self, factor: float, offset: float) -> NoiseEstimate:
        return NoiseEstimate(
            replace(self.kind, floor=factor * self.kind.floor), self.outlier_mask, factor * self.predictions + offset
        )

    def apply_weights(self, data: Dataset) -> Dataset:
        """Return ``data`` with the outliers masked, and with the weights under which least squares suits the noise."""
        cleaned = data.mask_targets(self.outlier_mask)
        if type(self.kind) is AdditiveNoise:
            return cleaned
        sigma = self.kind.estimate_sigma(data.y, self.predictions)
        return cleaned.apply_sigma(np.where(self.outlier_mask, sigma[~self.outlier_mask].max(), sigma))


def select_reference_formulas(best: Tokens, others: Iterable[Tokens]) -> list[Tokens]:
    """Return ``best``, successively smaller formulas from ``others``, which is sorted by error, and a constant."""
    formulas = [best]
    for formula in others:
        if 1 < len(formula) <= MAX_SIZE_RATIO * len(formulas[-1]):
            formulas.append(formula)
    return [*formulas, (0.0,)]


def compute_sqrt_weights(data: Dataset) -> np.ndarray:
    """Return the square roots of the weights, normalised so that the median weight is 1."""
    return np.ones(len(data)) if data.weights is None else np.sqrt(data.weights / np.median(data.weights))


def _fit_power_laws(data: Dataset) -> list[Tokens]:
    """Fit the logarithm of the target. The results fit small targets, which the search may have neglected."""
    data = data.select_rows(data.y != 0).sample(POWER_LAW_ROW_COUNT)
    columns = select_monomial_columns(data, ())
    return TransformedTargetFitter(data.apply_sigma(abs(data.y)), columns, data.y).fit_power_laws() if columns else []


def estimate_noise(
    noise: NoiseEstimate, formulas: Sequence[Tokens], data: Dataset, kinds: Sequence[AdditiveNoise],
    outlier_options: OutlierOptions | None, phase: Phase = "final",
) -> NoiseEstimate:  # fmt: skip
    """Estimate the most likely of ``kinds`` and, given ``outlier_options``, the outliers.

    ``noise`` is the previous estimate.
    """

    def estimate_batch(indices: np.ndarray, kinds: Sequence[AdditiveNoise]) -> NoiseEstimate:
        previous = noise.select_rows(indices)
        batch = data.select_rows(indices)
        tangents = [TangentModel(formula, batch.X) for formula in formulas]
        sqrt_weights = compute_sqrt_weights(batch)

        def find_batch_outliers(kind: AdditiveNoise, predictions: np.ndarray) -> np.ndarray:
            if outlier_options is None:
                return previous.outlier_mask
            row_factors = sqrt_weights / kind.compute_scales(predictions)
            return find_outliers(tangents, batch.y, row_factors, previous.outlier_mask, outlier_options)

        outlier_mask = find_batch_outliers(previous.kind, previous.predictions)
        power_laws = _fit_power_laws(batch.select_rows(~outlier_mask)) if len(kinds) > 1 else []
        references = tangents + [TangentModel(formula, batch.X) for formula in power_laws]
        kind, predictions = select_most_likely_kind(kinds, references, batch.y, sqrt_weights, ~outlier_mask, phase)
        if kind != previous.kind:
            outlier_mask = find_batch_outliers(kind, predictions)
        return NoiseEstimate(kind, outlier_mask, predictions)

    if len(kinds) > 1 and len(data) > KIND_SELECTION_ROW_COUNT:
        kinds = [estimate_batch(_split_interleaved(len(data), KIND_SELECTION_ROW_COUNT)[0], kinds).kind]
    result = noise
    for indices in _split_interleaved(len(data), BATCH_ROW_COUNT):
        result = result.replace_rows(indices, estimate_batch(indices, kinds))
    return result


def _split_interleaved(row_count: int, max_batch_size: int) -> list[np.ndarray]:
    """Split the row indices into strided batches, so that each batch covers the full range of rows."""
    batch_count = -(-row_count // max_batch_size)
    return [np.arange(start, row_count, batch_count) for start in range(batch_count)]
