"""Six noisy curves of 30 rows in laboratory units."""

import numpy as np

from ..curves import TEST_ROW_COUNT, Curve
from ..problems import Split

NOISE_LEVEL = 0.07
"""The noise's standard deviation, as a fraction of the range of the training targets."""

LAB_CURVES: dict[str, Curve] = {
    "Planck": Curve(lambda nm: 3.7e17 / nm**5 / np.expm1(2490 / nm), 200, 2500, 30),
    "Lennard-Jones": Curve(lambda r: 6.6e-21 * ((3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6), 3.35e-10, 7e-10, 30),
    "Gompertz": Curve(lambda day: 4200 * np.exp(-6 * np.exp(-day / 18)), 0, 100, 30),
    "resonance": Curve(lambda hertz: 1 / np.hypot(1 - (hertz / 440) ** 2, hertz / 1100), 100, 900, 30),
    "seasons": Curve(lambda year: 410 + 2.4 * (year - 2020) + 3 * np.sin(2 * np.pi * year), 2020, 2022.5, 30),
    "drug level": Curve(lambda hour: 0.008 * (np.exp(-hour / 6) - np.exp(-hour / 0.9)), 0, 18, 30),
}


def draw_lab_curve(name: str, instance: int) -> Split:
    """Return noisy training rows, and noise-free test rows from the same interval."""
    curve = LAB_CURVES[name]
    rng = np.random.default_rng(instance)
    x_train = rng.uniform(curve.low, curve.high, curve.row_count)
    x_test = rng.uniform(curve.low, curve.high, TEST_ROW_COUNT)
    y = rng.normal(curve.function(x_train), NOISE_LEVEL * np.ptp(curve.function(x_train)))
    return Split(x_train[:, None], y, x_test[:, None], curve.function(x_test))
