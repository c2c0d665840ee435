"""The medians and significance tests of each thesis study, as one long-format table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from .runner import Row
from .significance import compute_mann_whitney_p_value
from .thesis_studies import STUDIES, Study

POOLED = "all"
"""The ``problem`` value of a row that pools the paired runs of all a study's problems."""
_RUN_KEY = ["problem", "noise", "run"]


def select_last_stages(results: pd.DataFrame) -> pd.DataFrame:
    """Return the last row of each run, which describes its final model."""
    return results.groupby(["method", *_RUN_KEY]).tail(1)


def select_study_runs(results: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Return a study's rows, restricted to the run indices that exist for all its methods and problems."""
    groups = results.groupby(["method", "problem", "noise"])
    if missing := [configuration for configuration in study.configurations if configuration not in groups.groups]:
        raise ValueError("There are no runs of {} on {} with noise {}.".format(*missing[0]))
    parts = [groups.get_group(configuration) for configuration in study.configurations]
    rows = pd.concat(parts)
    return rows[rows["run"] <= min(part["run"].max() for part in parts)]


def select_stages_at_equal_time(results: pd.DataFrame) -> pd.DataFrame:
    """Return each run's last stage within the CPU time of the paired AFPO run, or its first stage if there is none."""
    budgets = results[results["method"] == "AFPO"].groupby(_RUN_KEY)["cpu_seconds"].max().rename("budget")
    with_budgets = results.join(budgets, on=_RUN_KEY)
    is_first_stage = ~with_budgets.duplicated(["method", *_RUN_KEY])
    return select_last_stages(with_budgets[(with_budgets["cpu_seconds"] <= with_budgets["budget"]) | is_first_stage])


def compare(results: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Test each pair of methods of some `STUDIES`, on each problem and measure.

    Parameters
    ----------
    results : DataFrame
        From `run_studies`.
    names : sequence of str
        Keys of `STUDIES`.

    Returns
    -------
    DataFrame
        ``median`` and ``rival_median``, with the thesis's one-sided Mann-Whitney tests that the method
        is lower (``p_lower``) or higher (``p_higher``). As those ignore that runs share their data,
        ``ratio`` is the median of ``method`` over ``rival`` in paired runs, and ``p_paired`` is from the
        two-sided Wilcoxon signed-rank test on its logarithm.
    """
    comparisons = []
    for name in names:
        study = STUDIES[name]
        rows = select_study_runs(results, study)
        final_rows = select_stages_at_equal_time(rows) if name == "time" else select_last_stages(rows)
        stages = rows.groupby("generation") if name == "stages" else [(rows["generation"].max(), final_rows)]
        for generation, runs in stages:
            comparisons += [{"study": name, "generation": generation} | row for row in _compare_stage(runs, study)]
    return pd.DataFrame(comparisons)


def _compare_stage(runs: pd.DataFrame, study: Study) -> list[Row]:
    rows: list[Row] = []
    for measure in study.measures:
        values = runs.pivot(index=_RUN_KEY, columns="method", values=measure)
        for method, baseline in study.pairs:
            label = {"method": method, "rival": baseline, "measure": measure}
            for problem in study.problems:
                for noise in study.noise_levels:
                    method_values, baseline_values = (values.loc[(problem, noise), name] for name in (method, baseline))
                    condition = {"problem": problem, "noise": noise}
                    unpaired = _compute_unpaired_statistics(method_values, baseline_values)
                    paired = _compute_paired_statistics(method_values, baseline_values)
                    rows.append(label | condition | unpaired | paired)
            if len(study.problems) > 1:
                rows.append(label | {"problem": POOLED} | _compute_paired_statistics(values[method], values[baseline]))
    return rows


def _compute_unpaired_statistics(method_values: pd.Series, baseline_values: pd.Series) -> Row:
    return {
        "median": method_values.median(),
        "rival_median": baseline_values.median(),
        "p_lower": compute_mann_whitney_p_value(method_values, baseline_values),
        "p_higher": compute_mann_whitney_p_value(baseline_values, method_values),
    }


@np.errstate(divide="ignore")
def _compute_paired_statistics(method_values: pd.Series, baseline_values: pd.Series) -> Row:
    # Two infinite errors tie, as do equivalent formulas whose errors differ only by round-off.
    ratios = (method_values / baseline_values).to_numpy(float)
    log_ratios = np.nan_to_num(np.log(ratios), posinf=700, neginf=-700).round(9)
    return {
        "runs": len(log_ratios),
        "ratio": np.exp(np.median(log_ratios)),
        "p_paired": wilcoxon(log_ratios).pvalue if log_ratios.any() else 1.0,
    }
