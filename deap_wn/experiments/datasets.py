"""The comparison's real data sets, from the UCI Machine Learning Repository (CC BY 4.0)."""

import os
import tempfile
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..validation import validate_inputs

DATA_DIRECTORY_VARIABLE = "DEAP_WN_DATA"


class DataUnavailableError(RuntimeError):
    """A real data set is neither on disk nor downloadable."""


class UciSource(NamedTuple):
    """A UCI table: its local file name, its UCI id, and this package's column names in UCI's order."""

    file_name: str
    uci_id: int
    inputs: list[str]
    targets: list[str]


# Tsanas and Xifara (2012), doi:10.24432/C51307
_ENERGY = UciSource(
    "energy_efficiency.csv",
    242,
    ["compactness", "surface_area", "wall_area", "roof_area", "height", "orientation", "glazing_area", "glazing_dist"],
    ["heating_load", "cooling_load"],
)
# Copyright I-Cheng Yeh (1998), Cement and Concrete Research 28(12), doi:10.24432/C5PK67
_CONCRETE = UciSource(
    "concrete.csv",
    165,
    ["cement", "slag", "fly_ash", "water", "superplasticizer", "coarse_agg", "fine_agg", "age"],
    ["strength"],
)
# Brooks, Pope and Marcolini (1989), doi:10.24432/C5VW2C
_AIRFOIL = UciSource("airfoil.csv", 291, ["frequency", "angle", "chord", "velocity", "thickness"], ["sound_pressure"])

DATASETS: dict[str, tuple[UciSource, str]] = {
    "ENC": (_ENERGY, "cooling_load"),
    "ENH": (_ENERGY, "heating_load"),
    "CCS": (_CONCRETE, "strength"),
    "ASN": (_AIRFOIL, "sound_pressure"),
}


def load_dataset(name: str, data_directory: str | Path | None = None) -> tuple[pd.DataFrame, pd.Series]:
    """Read a real data set from a directory, or else download it from UCI once and cache it.

    Parameters
    ----------
    name : {"ENC", "ENH", "CCS", "ASN"}
        Cooling load, heating load, concrete strength or airfoil noise.
    data_directory : path, optional
        Contains ``energy_efficiency.csv``, ``concrete.csv`` and ``airfoil.csv``, each with a header row
        and UCI's column order. Defaults to the environment variable ``DEAP_WN_DATA``. If either is set,
        nothing is downloaded.

    Returns
    -------
    X : DataFrame of shape (rows, inputs)
    y : Series of shape (rows,)

    Raises
    ------
    DataUnavailableError
        If the directory lacks the file, or no directory is set and the download fails.
    ValueError
        If the file is not the expected table, or has a missing value.
    """
    if name not in DATASETS:
        raise ValueError(f"Unknown data set {name!r}; choose from {', '.join(DATASETS)}.")
    source, target = DATASETS[name]
    data_directory = data_directory or os.environ.get(DATA_DIRECTORY_VARIABLE)
    directory = data_directory or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deap_wn"
    path = Path(directory).expanduser() / source.file_name
    if not path.exists():
        if data_directory:
            raise DataUnavailableError(f"{path} does not exist. {_format_download_instructions(source)}")
        _download(source, path)
    try:
        table = _validate_table(pd.read_csv(path), source)
    except ValueError as error:
        raise ValueError(
            f"{path} is not the expected table. {str(error).strip()} {_format_download_instructions(source)}"
        ) from None
    return table[source.inputs], table[target]


def _validate_table(table: pd.DataFrame, source: UciSource) -> pd.DataFrame:
    """Return the table as floats with the source's column names, matched by name if present, else by position."""
    columns = source.inputs + source.targets
    table = table.dropna(how="all")  # A spreadsheet saves an empty row as commas.
    if table.shape[1] != len(columns):
        raise ValueError(f"It has {table.shape[1]} columns; expected {', '.join(columns)}, separated by commas.")
    if pd.to_numeric(table.columns, errors="coerce").notna().any():
        raise ValueError("Its first row has numbers where the header should be.")
    if table.empty:
        raise ValueError("It has no rows.")
    return pd.DataFrame(validate_inputs(table, columns), columns=columns)


def get_data_path(name: str) -> Path:
    """Return the path of a file or directory within ``$DEAP_WN_DATA``. Nothing is downloaded."""
    data_directory = os.environ.get(DATA_DIRECTORY_VARIABLE)
    if not data_directory:
        raise DataUnavailableError(
            f"Set the environment variable {DATA_DIRECTORY_VARIABLE} to the directory of {name}."
        )
    path = Path(data_directory).expanduser() / name
    if not path.exists():
        raise DataUnavailableError(
            f"{DATA_DIRECTORY_VARIABLE} names the directory {data_directory}, which lacks {name}."
        )
    return path


def _download(source: UciSource, path: Path) -> None:
    try:
        from ucimlrepo.fetch import DatasetNotFoundError, fetch_ucirepo
    except ImportError as error:
        raise DataUnavailableError(
            f"Downloading needs `pip install ucimlrepo`. {_format_download_instructions(source)}"
        ) from error
    try:
        table = _validate_table(fetch_ucirepo(id=source.uci_id).data.original, source)
    except (OSError, DatasetNotFoundError) as error:
        raise DataUnavailableError(
            f"The download from UCI failed: {error}. {_format_download_instructions(source)}"
        ) from error
    except (ValueError, KeyError, HTTPException) as error:  # E.g. a proxy's HTML page, or a truncated response.
        raise DataUnavailableError(f"UCI's reply was not the table. {_format_download_instructions(source)}") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    # Rename atomically, so that a parallel run never reads a partial file.
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
        table.to_csv(file, index=False)
    Path(file.name).replace(path)


def _format_download_instructions(source: UciSource) -> str:
    return (
        f"Save https://archive.ics.uci.edu/static/public/{source.uci_id}/data.csv as {source.file_name}, "
        f"with a header row, and name its directory with --data or the environment variable {DATA_DIRECTORY_VARIABLE}."
    )
