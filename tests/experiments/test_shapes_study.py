from deap_wn.experiments.knowledge import shapes


def test_valid_constraints_reduce_error_on_small_noisy_samples(monkeypatch):
    monkeypatch.setattr(shapes, "MAX_STEPS", 200)
    unconstrained, constrained = (
        sum(shapes.run_law(is_constrained, "dose", trial)["test error"] for trial in range(10))
        for is_constrained in (False, True)
    )
    assert constrained < unconstrained
