"""The guard against poles: interval arithmetic on the box of the inputs."""

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset, validate_domain
from ..machine.encoding import get_codec
from ..machine.intervals import compute_all_bounds
from ..machine.programs import Programs
from ..machine.tokens import Tokens
from ..validation import validate_inputs


def may_have_poles(programs: Programs, box: np.ndarray) -> np.ndarray:
    """Return the mask of the trees for which interval subdivision cannot exclude a pole or undefined value in ``box``.

    Primitives that run in Python are sampled, so for those False is an estimate.
    """
    return np.isnan(compute_all_bounds(programs, box)[0])


def is_pole_free(formula: Tokens, box: np.ndarray) -> bool:
    return not may_have_poles(Programs.from_tokens([formula], keep_intermediates=True), box)[0]


class PoleGuard:
    """Test whether a tree is free of poles within the ranges of ``X`` and the ``domain``, if one is given.

    It is a feasibility test for DEAP's constraint handling::

        toolbox.decorate("evaluate", tools.DeltaPenalty(wn.PoleGuard(pset, X), wn.FAILED))
    """

    def __init__(
        self, pset: gp.PrimitiveSetTyped, X: ArrayLike, domain: tuple[ArrayLike, ArrayLike] | None = None
    ) -> None:
        self.codec = get_codec(pset)
        inputs = validate_inputs(X, self.codec.names)
        domain_box = None if domain is None else validate_domain(domain, inputs.shape[1])
        self.box = Dataset(inputs, np.zeros(len(inputs)), domain=domain_box).box

    def __call__(self, individual: gp.PrimitiveTree) -> bool:
        return not may_have_poles(self.codec.to_programs([individual], keep_intermediates=True), self.box)[0]
