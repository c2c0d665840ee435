import random
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest

import deap_wn as wn
from deap_wn.__main__ import main
from deap_wn.demo.trials import Outcome, Trial, select_typical_trial
from deap_wn.experiments.curves import draw
from deap_wn.experiments.scripts.styles import run_tutorial_script


def test_demo_prints_script_errors_and_writes_figure(tmp_path, capsys):
    main(["--problem", "Koza-2", "--seed", "3", "--runs", "1", "--output", str(tmp_path / "demo.png")])
    printed = capsys.readouterr().out
    data = draw("Koza-2", 3)
    errors = []
    for configure_toolbox in (lambda *_: None, wn.register):
        random.seed(3)
        formula = run_tutorial_script(*data.train, configure_toolbox)[0]
        errors.append(np.sqrt(np.mean([(formula(float(x)) - y) ** 2 for (x,), y in zip(*data.interpolation)])))
    assert re.search(r"median +(\S+) +(\S+)", printed).groups() == tuple(f"{error:.3f}" for error in errors)
    assert printed.count("y = ") == 2
    assert plt.imread(tmp_path / "demo.png").std() > 0.05


def test_typical_trial_is_nearest_to_both_medians():
    # Seed 0 has the median before, seed 1 the median after, and seed 2 the greatest gain.
    errors = [(5.0, 0.5), (1.0, 2.0), (np.inf, 1.0), (5.5, 2.2), (4.0, 9.0)]
    trials = [
        Trial(seed, None, *(Outcome("", None, error, False) for error in pair)) for seed, pair in enumerate(errors)
    ]
    assert select_typical_trial(trials).seed == 3


@pytest.mark.parametrize("arguments", [["--runs", "0"], ["--seed", "-1"], ["--output", "demo.txt"]])
def test_invalid_options_stop_demo_before_any_run(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    printed = capsys.readouterr()
    assert printed.out == "" and arguments[0] in printed.err.splitlines()[-1]
