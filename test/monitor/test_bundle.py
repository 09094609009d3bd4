import json
import os
import shutil

import onnx
import pytest

from npm_monitor import InputError, Monitor
from npm_monitor.io.files import find_bundle
from npm_monitor.model.file import load_model
from npm_monitor.monitor.bundle import read_bundle, write_bundle

SHIPPED = sorted(path.parent.name for path in find_bundle("water_tank").parent.glob("*/*.json"))


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(find_bundle("water_tank"), tmp_path / "tank")


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_bundle_matches_its_model_file_and_suits_an_old_onnxruntime(name):
    bundle = read_bundle(name)
    assert bundle.manifest.model == load_model(name).document
    network = onnx.load_from_string(bundle.network)
    onnx.checker.check_model(network, full_check=True)
    assert network.ir_version <= 9 and network.opset_import[0].version <= 19


@pytest.mark.parametrize("name", ["monitor.onnx", "scores.npy", "report.html", "manifest.json"])
@pytest.mark.parametrize("corrupt", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_corrupt_file_is_rejected_by_name(bundle_directory, name, corrupt):
    corrupt(bundle_directory / name)
    with pytest.raises(InputError, match=name):
        Monitor.load(bundle_directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"latency": 5}, "manifest.json.*altered"), ({"format": 3}, "format 3.*upgrade")],
)
def test_an_edited_or_newer_manifest_is_rejected(bundle_directory, change, message):
    path = bundle_directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Monitor.load(bundle_directory)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_previous_bundle(bundle_directory, monkeypatch, error):
    def raise_error(_):
        raise error

    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error), match="tank" if error.args else None):
        write_bundle(read_bundle("helicopter"), bundle_directory)
    assert read_bundle(bundle_directory).manifest.name == "water_tank"
    assert list(bundle_directory.parent.iterdir()) == [bundle_directory]


def test_a_bundle_replaces_a_bundle_but_nothing_else(bundle_directory):
    write_bundle(read_bundle("helicopter"), bundle_directory)
    assert read_bundle(bundle_directory).manifest == read_bundle("helicopter").manifest
    (bundle_directory / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="notes.txt"):
        write_bundle(read_bundle("water_tank"), bundle_directory)
    assert (bundle_directory / "notes.txt").read_text() == "mine"


def test_a_path_takes_precedence_over_a_shipped_name(bundle_directory, monkeypatch):
    monkeypatch.chdir(bundle_directory.parent)
    bundle_directory.rename("helicopter")
    assert Monitor.load("helicopter").variables == ["x1", "x2", "x3"]
