"""Published recovery rates of ground-truth equations, in percent.

They use SRBench's equivalence test on its 116 Feynman and 14 Strogatz equations, with 10,000 rows and hours per run.
"""

import pandas as pd

PUBLISHED = pd.DataFrame.from_dict(
    {
        "QDSR": (91.6, None, None, "Feynman only; is given the units; arXiv:2503.19043"),
        "PSRN": (75, 41, 31, "on a GPU; read from a figure"),
        "PySR": (65, 54, None, "8 hours; as rerun by ParFam's authors"),
        "PhySO": (58, 58, 53, "Feynman only; is given the units"),
        "RILS-ROLS": (57, 41, 17, "1 hour"),
        "Operon": (16, 2, 0, ""),
    },
    orient="index",
    columns=["no noise", "1%", "10%", "note"],
)
