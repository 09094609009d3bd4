import pytest
from labelled import MODEL


@pytest.fixture
def no_report(monkeypatch):
    """Skip the plots, which take longer than the training in these tests."""
    monkeypatch.setattr("npm_training.calibration.report.attach_report", lambda bundle, _: bundle)


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "disc.yaml").write_text(MODEL)
    return path
