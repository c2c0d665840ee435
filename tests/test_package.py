import ast
import inspect
import os
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import deap_wn as wn

PACKAGE = Path(wn.__file__).parent
LAYERS = """
    interrupts lazy_imports serialization validation functions primitives machine formulas fitting objectives problem
    plots evolution migration search regressors experiments demo __main__
""".split()


def test_imports_follow_layer_order():
    violations = []
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and parts[1] in LAYERS:
                target = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1])).split(".")
                if target[0] == "deap_wn" and target[1:] and LAYERS.index(target[1]) > LAYERS.index(parts[1]):
                    violations.append((path.name, node.module))
    assert violations == []


def test_import_compiles_nothing_and_defers_large_libraries():
    program = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    import deap_wn
print(len(compilations.buffer), sorted({"sklearn", "sympy", "pandas", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "0 []\n"


def test_every_public_name_exists():
    assert all(getattr(wn, name) is not None for name in wn.__all__)


def test_public_function_signatures_can_be_inspected():
    """Python evaluates annotations on demand, and some refer to libraries that are imported lazily."""
    public_objects = [getattr(wn, name) for name in wn.__all__]
    methods = [method for cls in filter(inspect.isclass, public_objects) for _, method in inspect.getmembers(cls)]
    all_functions = filter(inspect.isfunction, public_objects + methods)
    functions = [function for function in all_functions if function.__module__.startswith("deap_wn")]
    assert len(list(map(inspect.signature, functions))) > 100


def test_benchmark_script_runs(tmp_path):
    command = [sys.executable, Path(__file__).parents[1] / "benchmarks.py", "speed", "--only", "export"]
    assert "from_json" in subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout


KERNEL_PACKAGE_SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2",
    "relay": "from .constants import FACTOR",
    "unrelated": "",
    "kernels": """
from deap_wn.machine.jit import kernel, shared_kernel
from . import relay

@shared_kernel
def scale(x, out):
    out[0] = relay.FACTOR * x

@kernel
def scaled(x, out):
    scale(x, out)
    return out[0]
""",
}


@pytest.fixture
def run_kernel(tmp_path):
    """Run a small package's kernel in a new process, which prints its value and whether it was a cache hit."""
    (tmp_path / "package").mkdir()
    for name, source in KERNEL_PACKAGE_SOURCES.items():
        (tmp_path / "package" / f"{name}.py").write_text(source)

    def run(setup="pass", **variables):
        program = f"import numpy; from package.kernels import scaled; {setup}; "
        program += "print(scaled(10, numpy.zeros(1, int)), bool(scaled.stats.cache_hits))"
        home = {"HOME": tmp_path / "home", "XDG_CACHE_HOME": tmp_path / "home", "NUMBA_CACHE_DIR": ""}
        environment = os.environ | home | variables
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)

    return run


def test_kernels_are_cached_outside_package_until_dependency_changes(run_kernel, tmp_path):
    assert run_kernel() == "20 False\n"
    (tmp_path / "package/unrelated.py").write_text("EDITED = True")
    assert run_kernel() == "20 True\n"
    (tmp_path / "package/constants.py").write_text("FACTOR = 30")
    assert run_kernel() == "300 False\n"
    assert not list((tmp_path / "package").rglob("*.nb?"))


def test_cpu_models_use_separate_cache_files(run_kernel, tmp_path):
    run_kernel()
    native_files = {path: path.read_bytes() for path in tmp_path.rglob("*.nb?")}
    assert run_kernel(NUMBA_CPU_NAME="generic") == "20 False\n"
    assert native_files and all(path.read_bytes() == content for path, content in native_files.items())


def test_cache_directory_is_configurable_and_may_be_unwritable(run_kernel, tmp_path):
    (tmp_path / "home").write_text("A file, so that no directory can be created here.")
    assert run_kernel() == "20 False\n"
    run_kernel(NUMBA_CACHE_DIR=tmp_path / "chosen")
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.nb?")} == {"chosen"}


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:-100], lambda content: content[:-100] + bytes(100)],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_cache_file_causes_one_recompilation(run_kernel, tmp_path, corrupt):
    run_kernel()
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(corrupt(path.read_bytes()))
    assert [run_kernel(), run_kernel()] == ["20 False\n", "20 True\n"]


def test_cache_file_of_other_signature_is_not_loaded(run_kernel, tmp_path):
    run_kernel(setup="scaled(0.5, numpy.zeros(1))")
    first_path, second_path = tmp_path.rglob("*scaled-*.nb?")
    first_content = first_path.read_bytes()
    first_path.write_bytes(second_path.read_bytes())
    second_path.write_bytes(first_content)
    assert run_kernel() == "20 False\n"


def test_failed_cache_write_is_ignored(run_kernel, tmp_path):
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_kernel(setup=setup, PYTHONDONTWRITEBYTECODE="1") == "20 False\n"
    assert not list(tmp_path.rglob("*.nb*"))


def test_disabled_jit_error_names_environment_variable():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    result = subprocess.run([sys.executable, "-c", "import deap_wn"], env=environment, capture_output=True, text=True)
    assert re.search("^ImportError: .*NUMBA_DISABLE_JIT", result.stderr, re.MULTILINE)


def test_library_uses_relative_imports_as_kernel_cache_requires():
    absolute_import = re.compile(r"^(from|import) deap_wn\b", re.MULTILINE)
    library = [path for path in PACKAGE.rglob("*.py") if not {"experiments", "__main__.py"} & set(path.parts)]
    assert [path.name for path in library if absolute_import.search(path.read_text(encoding="utf-8"))] == []


def test_modules_have_no_import_cycle():
    """Imports for type checking count too."""
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    dependencies = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                target = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                dependencies[module] |= {target, *(f"{target}.{alias.name}" for alias in node.names)} & paths.keys()
    assert sum(map(len, dependencies.values())) > 1000
    TopologicalSorter(dependencies).prepare()
