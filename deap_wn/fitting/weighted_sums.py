"""Least-squares weighted sums of the genes of multi-gene individuals."""

import math
import struct
import threading
from collections.abc import Sequence
from itertools import accumulate, chain, compress, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..machine.encoding import Codec
from ..machine.interpreter import CONSTANT
from ..machine.programs import Programs
from ..primitives.table import BUILT_INS, OPCODES
from .dataset import Dataset
from .least_squares import Fitter, build_consecutive_groups
from .standard_scores import CONSTANT_COLUMN_TOLERANCE

NEGLIGIBLE_FRACTION = 1e-11
"""An error or a term below this fraction of the target's standard deviation is round-off."""
MAX_CACHE_SIZE = 2**14
"""The number of cached fits. Survivors are scored repeatedly, and many offspring duplicate an earlier individual."""

# Trees are stored as bytes, which are fast to hash and to concatenate.
_NODE_DTYPE = np.dtype([("symbol", np.int32), ("value", float)])
_pack_node = struct.Struct("=id").pack
_ADD, _MUL = (_pack_node(OPCODES[BUILT_INS[name]], 0.0) for name in ("add", "mul"))
_Genome = tuple[bytes, ...]


class SumFit(NamedTuple):
    """The fit of one individual. If it is invalid, ``intercept`` and ``rmse`` are NaN."""

    intercept: float
    weights: list[float]
    rmse: float
    tree: bytes


class FittedPrograms(Programs):
    """Weighted sums, with the RMSE that the solver found for each."""

    rmse: np.ndarray


class WeightedSumFitter:
    """Fits the weights of lists of genes in one primitive set.

    A fit is invalid if a gene is not finite on the rows or, with ``guard``, may have a pole in the data's box.
    A gene that is a linear combination of earlier genes gets weight 0, and is omitted from the formula.
    """

    def __init__(self, codec: Codec, data: Dataset, guard: bool) -> None:
        self.codec = codec
        self.data = data
        self._scale = data.scale
        standardized = Dataset(data.X, (data.y - data.mean) / self._scale, data.weights, data.domain)
        # The inputs are not centred, and an input such as a timestamp varies little relative to its magnitude.
        self._fitter = Fitter(standardized, guard, constant_tolerance=CONSTANT_COLUMN_TOLERANCE)
        self._cache: dict[_Genome, SumFit] = {}
        self._lock = threading.Lock()

    def __call__(self, individuals: Sequence[Sequence[Any]]) -> list[SumFit]:
        genes = iter(_to_bytes(self.codec.to_programs(list(chain.from_iterable(individuals)))))
        genomes = [tuple(islice(genes, len(individual))) for individual in individuals]
        with self._lock:
            if len(self._cache) > MAX_CACHE_SIZE:
                self._cache = {}
            uncached = [genome for genome in dict.fromkeys(genomes) if genome not in self._cache]
            if uncached:
                self._cache.update(zip(uncached, self._fit_genomes(uncached)))
            return [self._cache[genome] for genome in genomes]

    def build_programs(self, individuals: Sequence[Sequence[Any]]) -> FittedPrograms:
        fits = self(individuals)
        programs = FittedPrograms(*_to_arrays([fit.tree for fit in fits]), self.codec.foreign)
        programs.rmse = np.array([fit.rmse for fit in fits])
        return programs

    def _build_gene_programs(self, genomes: Sequence[_Genome]) -> Programs:
        return Programs(*_to_arrays(list(chain.from_iterable(genomes))), self.codec.foreign, keep_intermediates=True)

    @np.errstate(all="ignore")
    def _fit_genomes(self, genomes: Sequence[_Genome]) -> list[SumFit]:
        groups = build_consecutive_groups(list(map(len, genomes)))
        losses, coefficients = self._fitter.fit(self._build_gene_programs(genomes), groups, max_steps=0)
        intercepts = self.data.mean + self._scale * coefficients[:, 0]
        weights = self._scale * coefficients[:, 1:]
        errors = self._scale * np.sqrt(losses)
        round_off = NEGLIGIBLE_FRACTION * self._scale
        is_exact = errors < round_off
        if is_exact.any():
            # In an exact fit, the weight of a redundant gene is round-off rather than 0.
            exact_genes = self._build_gene_programs(list(compress(genomes, is_exact)))
            max_magnitudes = _compute_max_magnitudes(exact_genes, self.data.X)
            gene_mask = is_exact[:, None] & (groups >= 0)
            weights[gene_mask] *= np.abs(weights[gene_mask]) * max_magnitudes >= round_off
        intercepts[np.abs(intercepts) < round_off] = 0.0
        is_invalid = ~np.isfinite(errors + intercepts + weights.sum(axis=1))
        intercepts[is_invalid] = errors[is_invalid] = math.nan
        weights[is_invalid] = 1.0
        fits = zip(genomes, intercepts.tolist(), weights.tolist(), errors.tolist())
        return [
            SumFit(intercept, gene_weights, rmse, _build_weighted_sum(intercept, gene_weights, genes))
            for genes, intercept, gene_weights, rmse in fits
        ]


def _compute_max_magnitudes(programs: Programs, X: np.ndarray) -> np.ndarray:
    max_magnitudes = np.zeros(len(programs))
    for trees, _, values in programs.predict_blocks(X):
        max_magnitudes[trees] = np.maximum(max_magnitudes[trees], np.abs(values, out=values).max(axis=1))
    return max_magnitudes


def _build_weighted_sum(intercept: float, weights: Sequence[float], genes: _Genome) -> bytes:
    """Return the same tree as `tokens.build_weighted_sum`, as bytes."""
    parts = [gene if w == 1 else _MUL + _pack_node(CONSTANT, w) + gene for w, gene in zip(weights, genes) if w]
    if intercept or not parts:
        parts.append(_pack_node(CONSTANT, intercept))
    return _ADD * (len(parts) - 1) + b"".join(parts)


def _to_bytes(programs: Programs) -> list[bytes]:
    nodes = np.empty(len(programs.symbols), _NODE_DTYPE)
    nodes["symbol"] = programs.symbols
    nodes["value"] = np.where(programs.symbols == CONSTANT, programs.values[:-1], 0)
    buffer = nodes.tobytes()
    return [buffer[start:end] for start, end in pairwise([0, *(programs.ends * _NODE_DTYPE.itemsize).tolist()])]


def _to_arrays(trees: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the symbols, values and ends that `Programs` takes."""
    nodes = np.frombuffer(b"".join(trees), _NODE_DTYPE)
    ends = np.fromiter(accumulate(map(len, trees)), np.int64, len(trees)) // _NODE_DTYPE.itemsize
    return nodes["symbol"].copy(), np.append(nodes["value"], 1.0), ends
