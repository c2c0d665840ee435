"""28 real and synthetic tables of the Penn Machine Learning Benchmarks, from SRBench's black-box problems."""

import numpy as np
import pandas as pd

from .datasets import get_data_path
from .problems import Split, split_randomly

TABLE_SUFFIX = ".csv.gz"
TRAIN_FRACTION = 0.75
MAX_TRAIN_ROW_COUNT = 10_000

LARGE_TABLES = """
    1193_BNG_lowbwt 1199_BNG_echoMonths 197_cpu_act 218_house_8L 225_puma8NH 294_satellite_image 503_wind 537_houses
""".split()
"""The tables with over 6,000 rows. The others have at most 1,000."""
_SMALL_TABLES = """
    1027_ESL 1028_SWD 1089_USCrime 192_vineyard 195_auto_price 210_cloud 228_elusage 230_machine_cpu 505_tecator
    522_pm10 542_pollution 547_no2 557_analcatdata_apnea1 560_bodyfat 579_fri_c0_250_5 606_fri_c2_1000_10
    650_fri_c0_500_50 678_visualizing_environmental 690_visualizing_galaxy 706_sleuth_case1202
""".split()
PMLB_TABLES = tuple(sorted(LARGE_TABLES + _SMALL_TABLES))


def draw_pmlb(name: str, instance: int) -> Split:
    """Return the random split number `instance` of one of `PMLB_TABLES`."""
    X = pd.read_csv(get_data_path(f"pmlb/{name}{TABLE_SUFFIX}"))
    y = X.pop("target")
    train_row_count = min(round(TRAIN_FRACTION * len(y)), MAX_TRAIN_ROW_COUNT)
    return split_randomly(X, y, train_row_count, np.random.default_rng(instance))
