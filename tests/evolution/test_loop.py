import numpy as np
import pandas as pd
import pytest
from deap import gp, tools

import deap_wn as wn
from tests.support import (
    X,
    Y,
    build_registered_toolbox,
    create_seeded_population,
    parse_individual,
    summarize_individuals,
)

ALL_OBJECTIVES = ("error", "wn", "age")


@pytest.mark.parametrize("objectives", [("error", "wn"), ALL_OBJECTIVES, ("wn", "size", "error")], ids="+".join)
@pytest.mark.parametrize("options", [{}, {"per_individual": True, "keep": "random"}])
def test_pruning_dominated_offspring_does_not_change_results(objectives, options):
    def run_evolution(**loop_options):
        toolbox, _ = build_registered_toolbox(objectives, preset="thesis", points=25, domain=(-2, 2), **options)
        front = wn.Front(toolbox)
        final_population, logbook = wn.eaFront(
            create_seeded_population(toolbox), toolbox, 30, halloffame=front, **loop_options
        )
        return summarize_individuals(final_population), list(front), logbook.select("nevals")

    assert run_evolution() == run_evolution(callback=lambda gen, individuals: None)


def test_statistics_are_grouped_by_objective_name(capsys):
    toolbox, _ = build_registered_toolbox(ALL_OBJECTIVES)
    individuals, logbook = wn.eaFront(
        create_seeded_population(toolbox), toolbox, 5, wn.objective_statistics(toolbox), verbose=True, progress=True
    )
    for name, values in zip(ALL_OBJECTIVES, np.transpose([tree.fitness.values for tree in individuals])):
        assert [logbook.chapters[name][-1][f] for f in ("min", "median", "max")] == [
            f(values) for f in (min, np.median, max)
        ]
    printed = capsys.readouterr()
    assert "median" in printed.out and "5/5" in printed.err


def test_callback_or_max_time_stops_run():
    toolbox, _ = build_registered_toolbox()
    assert len(wn.eaFront(create_seeded_population(toolbox), toolbox, 50, callback=lambda gen, _: gen == 3)[1]) == 4
    assert len(wn.eaFront(create_seeded_population(toolbox), toolbox, 10**9, max_time=0)[1]) == 1


def test_keep_fronts_logs_front_of_each_generation():
    toolbox, _ = build_registered_toolbox()
    individuals, logbook = wn.eaFront(create_seeded_population(toolbox), toolbox, 4, keep_fronts=True, cxpb=0.5)
    expected = tools.sortNondominated(individuals, len(individuals), first_front_only=True)[0]
    assert {tree.fitness.values for tree in logbook[-1]["front"]} == {tree.fitness.values for tree in expected}
    assert all(logbook.select("front"))


def test_ctrl_c_returns_last_complete_generation():
    def raise_interrupt(tree):
        calls.append(tree)
        if len(calls) == 100:
            raise KeyboardInterrupt
        return 0

    calls = []
    toolbox, _ = build_registered_toolbox(("error", "wn", raise_interrupt))
    individuals, logbook = wn.eaFront(create_seeded_population(toolbox), toolbox, 1000)
    assert 1 < len(logbook) < 10 and len(individuals) == 30
    assert all(tree.fitness.values == toolbox.evaluate(tree) for tree in individuals)


def test_afpo_front_is_nondominated_on_error_and_size():
    toolbox, _ = build_registered_toolbox(("error", "age"))
    seen = set()
    front = wn.Front(toolbox)

    def record_objectives(_generation, individuals):
        seen.update((tree.fitness.values[0], len(tree)) for tree in individuals)

    wn.eaFront(create_seeded_population(toolbox), toolbox, 20, halloffame=front, callback=record_objectives)
    best = sorted(p for p in seen if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in seen))
    assert list(zip(front.scores["error"], front.scores["size"])) == best
    assert front.errors(X, Y) == pytest.approx(front.scores["error"])


def test_front_recomputes_wn_and_selects_on_validation_data():
    name = "<b>$x$</b>"
    toolbox, pset = build_registered_toolbox(X=pd.DataFrame({name: X}), y=np.sin(20 * X))
    individuals = [parse_individual(toolbox, pset, text) for text in ("sin(20*x)", "0.01*x", "0")]
    for tree, error in zip(individuals, (0, 1, 2)):
        tree.fitness.values = error, 0.0  # An underestimated WN score.
    front = wn.Front(toolbox)
    front.update(individuals)
    assert front.scores["wn"][0] > 1 and front.best() is front[0] and front.best(X, 0.01 * X) is front[1]
    assert front.to_frame()["formula"].tolist() == [f"sin(20*`{name}`)", f"0.01*`{name}`", "0"]
    assert name not in front._repr_html_() and "&lt;b&gt;" in front._repr_html_()
    assert gp.compile(front[1].tree, pset)(3.0) == 0.03
