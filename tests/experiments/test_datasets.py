import io
import json
import sys
import urllib.error

import numpy as np
import pandas as pd
import pytest

from deap_wn.experiments.datasets import DATA_DIRECTORY_VARIABLE, DataUnavailableError, load_dataset

ENERGY = pd.DataFrame(np.arange(30).reshape(3, 10), columns=[*(f"X{i}" for i in range(1, 9)), "Y1", "Y2"])


@pytest.fixture(autouse=True)
def isolate_network_and_cache(monkeypatch, tmp_path):
    def raise_offline(url, **_):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr("urllib.request.urlopen", raise_offline)
    monkeypatch.delenv(DATA_DIRECTORY_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def mock_uci_server(text, monkeypatch, tmp_path):
    """Mock UCI's server with this text as the energy table, and return the list that records request URLs."""
    pytest.importorskip("ucimlrepo")
    (tmp_path / "served.csv").write_text(text)
    requests = []

    def respond(url, **_):
        requests.append(url)
        variables = [{"name": name, "role": "Feature" if "X" in name else "Target"} for name in ENERGY]
        data = {"name": "Energy", "data_url": str(tmp_path / "served.csv"), "variables": variables}
        return io.StringIO(json.dumps({"status": 200, "data": data | {"additional_info": None, "intro_paper": None}}))

    monkeypatch.setattr("urllib.request.urlopen", respond)
    return requests


def test_ucimlrepo_downloads_once(monkeypatch, tmp_path):
    requests = mock_uci_server(ENERGY.to_csv(index=False), monkeypatch, tmp_path)
    (X, heating), (_, cooling) = load_dataset("ENH"), load_dataset("ENC")
    assert [url.rpartition("?")[2] for url in requests] == ["id=242"]
    np.testing.assert_array_equal(np.column_stack([X, heating, cooling]), ENERGY)


def test_data_directory_comes_from_argument_or_environment(monkeypatch, tmp_path):
    ENERGY.to_csv(tmp_path / "energy_efficiency.csv", index=False)
    assert list(load_dataset("ENC", tmp_path)[1]) == [9, 19, 29]
    monkeypatch.setenv(DATA_DIRECTORY_VARIABLE, str(tmp_path))
    assert list(load_dataset("ENH")[1]) == [8, 18, 28]


def test_unavailable_data_errors_include_download_instructions(monkeypatch, tmp_path):
    instructions = f"/static/public/165/data.csv as concrete.csv.*{DATA_DIRECTORY_VARIABLE}"
    with pytest.raises(DataUnavailableError, match=instructions):
        load_dataset("CCS")
    with pytest.raises(DataUnavailableError, match=f"does not exist.*{instructions}"):
        load_dataset("CCS", tmp_path)
    monkeypatch.setitem(sys.modules, "ucimlrepo.fetch", None)
    with pytest.raises(DataUnavailableError, match=f"pip install ucimlrepo.*{instructions}"):
        load_dataset("CCS")


def test_wrong_column_count_is_rejected(tmp_path):
    ENERGY.to_csv(tmp_path / "airfoil.csv", index=False)
    with pytest.raises(ValueError, match="10 columns; expected frequency"):
        load_dataset("ASN", tmp_path)


@pytest.mark.parametrize("html_response", ["metadata", "table"])
def test_html_response_raises_and_is_not_cached(monkeypatch, tmp_path, html_response):
    page = "<!DOCTYPE html>\n<html>Please sign in</html>"
    mock_uci_server(page, monkeypatch, tmp_path)
    if html_response == "metadata":
        monkeypatch.setattr("urllib.request.urlopen", lambda url, **_: io.StringIO(page))
    with pytest.raises(DataUnavailableError, match="not the table.*242/data.csv"):
        load_dataset("ENH")
    assert not list(tmp_path.glob("cache/deap_wn/*"))


@pytest.mark.parametrize(
    "text",
    [
        "sound_pressure,thickness,velocity,chord,angle,frequency\n6,5,4,3,2,1\n",
        "frequency,attack-angle,chord-length,speed,displacement,level\n1,2,3,4,5,6\n,,,,,\n",
    ],
)
def test_column_order_and_empty_rows_are_ignored(tmp_path, text):
    (tmp_path / "airfoil.csv").write_text(text)
    assert np.column_stack(load_dataset("ASN", tmp_path)).tolist() == [[1, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4,5,6\n1,2,3,4,5,6\n", "where the header should be"),
        ("a,b,c,d,e,f\n", "no rows"),
        ("a,b,c,d,e,f\n1,2,,4,5,6\n", "row 0, column 'c'"),
        ("a,b,c,d,e,f\n1,2,3,4,5,6\n1,#DIV/0!,3,4,5,6\n", "row 1, column 'b'"),
        ("", "No columns"),
    ],
)
def test_malformed_file_error_names_file_and_cause(tmp_path, text, message):
    (tmp_path / "airfoil.csv").write_text(text)
    with pytest.raises(ValueError, match=f"airfoil.csv is not.*{message}"):
        load_dataset("ASN", tmp_path)
