import pytest

from lfekt.retraining import folder
from lfekt.workspace import Workspace


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "QUIET_SECONDS", 0)
    dataset = Workspace(tmp_path / "workspace").dataset("maths")
    dataset.logs.mkdir(parents=True)
    return dataset
