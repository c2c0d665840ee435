"""Checkpoints of `eaFront`, described in ``docs/stored.md``. Each one replaces the previous file atomically."""

import hashlib
import io
import json
import os
import pickle
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from deap import gp, tools

from ...machine.encoding import create_ephemeral_node
from ..front import Front
from ..run import Run
from .fingerprints import describe_environment
from .identity import compute_run_identity, find_differing_keys
from .migration import (
    compute_v1_identity,
    copy_run_settings,
    register_with_regression_defaults,
    register_with_v1_defaults,
    upgrade_v1_state,
)

_HEADER = b"deap_wn checkpoint "
VERSION = 2


class _Pickler(pickle.Pickler):
    """Stores ``named_objects`` by name, because lambdas do not pickle and ``creator`` classes are rebound on load."""

    def __init__(self, file: BinaryIO, named_objects: dict[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self.names_by_id = {id(value): name for name, value in named_objects.items()}

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(type(obj), gp.MetaEphemeral) and id(type(obj)) in self.names_by_id:
            return self.names_by_id[id(type(obj))], obj.value
        return self.names_by_id.get(id(obj))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, named_objects: dict[str, Any]) -> None:
        super().__init__(file)
        self.named_objects = named_objects

    def persistent_load(self, key: Any) -> Any:
        return (
            self.named_objects[key]
            if isinstance(key, str)
            else create_ephemeral_node(self.named_objects[key[0]], key[1])
        )


class Checkpoint:
    """The checkpoint file of one run. Only a run with the same `compute_run_identity` can resume from it."""

    def __init__(
        self, path: str | os.PathLike[str], run: Run, population: list[Any], halloffame: Any, cxpb: float
    ) -> None:
        self.path = Path(path)
        self.run = run
        self.population = population
        self.halloffame = halloffame
        self.cxpb = cxpb
        if not self.path.parent.is_dir():
            raise ValueError(f"The directory of the checkpoint {self.path} does not exist.")
        individual = population[0]
        self.named_objects = {f"node {name}": node for name, node in run.evaluator.encoder.pset.mapping.items()}
        self.named_objects |= {"individual": type(individual), "fitness": type(individual.fitness)}
        if isinstance(individual[0], gp.PrimitiveTree):
            self.named_objects["gene"] = type(individual[0])
        self.metadata = self._create_metadata(run, old_defaults=False)

    def _create_metadata(self, run: Run, old_defaults: bool) -> dict[str, Any]:
        """Return the file's JSON line. ``old_defaults`` is True if the run began with a version 1 checkpoint."""
        run_identity = compute_run_identity(run, self.run.toolbox, self.population, self.halloffame, self.cxpb)
        return {"identity": run_identity, "old_defaults": old_defaults, **describe_environment()}

    def save(self, gen: int, logbook: tools.Logbook) -> None:
        halloffame = self.halloffame
        state = {
            "progress": (gen, self.population, logbook),
            "run": self.run.create_snapshot(),
            "halloffame": halloffame.create_snapshot() if isinstance(halloffame, Front) else list(halloffame or ()),
            "generators": (self.run.rng.getstate(), np.random.get_state()),
        }
        stream = io.BytesIO()
        _Pickler(stream, self.named_objects).dump(state)
        body = json.dumps(self.metadata).encode() + b"\n" + stream.getvalue()
        temporary_path = self.path.with_name(self.path.name + ".partial")
        with open(temporary_path, "wb") as file:
            file.write(b"%s%d\n%s\n%s" % (_HEADER, VERSION, _compute_checksum(body), body))
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, self.path)

    def resume(self) -> tuple[int, list[Any], tools.Logbook] | None:
        """Restore the run, and return its generation, population and logbook; None if there is no file."""
        if not self.path.exists():
            return None
        with open(self.path, "rb") as file:
            state = self._read_v1_state(file) if self._read_version(file) == 1 else self._read_state(file)
        self.run.evaluator.configure_fitness(self.population[0])
        self.run.restore_snapshot(state["run"])
        if isinstance(self.halloffame, Front):
            self.halloffame.restore_snapshot(state["halloffame"])
        elif self.halloffame is not None:
            self.halloffame.clear()
            for individual in reversed(state["halloffame"]):
                self.halloffame.insert(individual)
        self.run.rng.setstate(state["generators"][0])
        np.random.set_state(state["generators"][1])
        return state["progress"]

    def _read_version(self, file: BinaryIO) -> int:
        header = re.fullmatch(_HEADER + rb"([1-9]\d*)\n", file.readline(64))
        if not header:
            raise ValueError(f"{self.path} is not a deap_wn checkpoint; choose another path.")
        if (version := int(header[1])) > VERSION:
            raise ValueError(
                f"The checkpoint {self.path} has version {version}, newer than {VERSION}; upgrade deap_wn."
            )
        return version

    def _read_state(self, file: BinaryIO) -> dict[str, Any]:
        checksum = file.readline().strip()
        body = file.read()
        if checksum != _compute_checksum(body):
            raise ValueError(f"The checkpoint {self.path} is corrupt: it was truncated or modified.")
        stream = io.BytesIO(body)
        metadata = json.loads(stream.readline())
        run = register_with_v1_defaults(self.run) if metadata["old_defaults"] else self.run
        changed_keys = self._find_changed_keys(metadata, run)
        if changed_keys and not metadata["old_defaults"]:
            regression_run = register_with_regression_defaults(run)
            if not self._find_changed_keys(metadata, regression_run):
                run = regression_run
                changed_keys = []
        self._raise_if_changed(changed_keys)
        state = self._unpickle_state(stream)
        if run is not self.run:
            self.metadata = self._create_metadata(run, metadata["old_defaults"])
            copy_run_settings(self.run, run)
        return state

    def _find_changed_keys(self, metadata: dict[str, Any], run: Run) -> list[str]:
        current = self._create_metadata(run, metadata["old_defaults"])["identity"]
        changed_dependencies = {name for name, value in describe_environment().items() if metadata.get(name) != value}
        current = {name: digest for name, digest in current.items() if not digest.dependencies & changed_dependencies}
        return find_differing_keys(metadata["identity"], current)

    def _read_v1_state(self, file: BinaryIO) -> dict[str, Any]:
        state = self._unpickle_state(file)
        run = register_with_v1_defaults(self.run)
        self._raise_if_changed(
            find_differing_keys(state["identity"], compute_v1_identity(run, self.population, self.halloffame))
        )
        self.metadata = self._create_metadata(run, old_defaults=True)
        copy_run_settings(self.run, run)
        return upgrade_v1_state(state, self.run, self.halloffame)

    def _unpickle_state(self, file: BinaryIO) -> dict[str, Any]:
        try:
            return _Unpickler(file, self.named_objects).load()
        except KeyError as name:
            raise ValueError(f"The checkpoint {self.path} is from a run with different primitives: {name}.") from None
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"The checkpoint {self.path} is corrupt: {error}.") from None

    def _raise_if_changed(self, changed_keys: list[str]) -> None:
        if changed_keys:
            raise ValueError(
                f"The checkpoint {self.path} is from a run with different {' and different '.join(changed_keys)}. "
                "To start a new run, choose another path."
            )


def _compute_checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
