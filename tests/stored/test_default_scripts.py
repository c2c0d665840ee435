import json
import shutil

import pytest

from tests.stored.default_scripts import DIRECTORY, NAMES, SAVED_GENERATION, run_script


@pytest.mark.parametrize("name", NAMES)
def test_checkpoint_of_earlier_release_resumes_repeatedly(name, tmp_path):
    path = shutil.copy(DIRECTORY / f"{name}.checkpoint", tmp_path)
    population = run_script(name, path, SAVED_GENERATION)[0]
    assert list(map(str, population)) == json.loads((DIRECTORY / "expected.json").read_text())[name]
    for generation_count in (6, 9):
        population, logbook, compute_error = run_script(name, path, generation_count)
        assert len(logbook) == generation_count + 1
        for tree in population:
            assert tree.fitness.values == pytest.approx(compute_error(tree))
