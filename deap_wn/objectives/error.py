"""The error objective."""

from deap import gp
from numpy.typing import ArrayLike

from ..fitting.dataset import Dataset
from ..fitting.losses import LossLike, resolve_loss
from ..machine.encoding import get_codec


class ErrorObjective:
    """The error as a function of an individual, for a manually configured toolbox.

    ``metric`` is "mae", "mse", "rmse", "cauchy" or a `Loss`. A tree that is not finite on ``X`` gets `FAILED`.
    """

    def __init__(self, pset: gp.PrimitiveSetTyped, X: ArrayLike, y: ArrayLike, metric: LossLike = "mae") -> None:
        self.codec = get_codec(pset)
        self.loss = resolve_loss(metric)
        self.data = Dataset.from_user_data(X, y, self.codec.names)

    def __call__(self, individual: gp.PrimitiveTree) -> float:
        return float(self.loss.compute_errors(self.codec.to_programs([individual]), self.data)[0])
