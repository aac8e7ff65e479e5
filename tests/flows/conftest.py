"""A real temporary Prefect server, and a real MLflow database."""

import os
from unittest.mock import patch

import pytest
from commands import first, save

from lfekt.servers.api import prefect_api
from lfekt.workspace import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    home = tmp_path_factory.mktemp("a user's folder") / "workspace"
    outside = {
        name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "MLFLOW"))
    }
    with (
        patch.dict(os.environ, outside | {"LFEKT_HOME": str(home)}, clear=True),
        prefect_api(Workspace(home)),
    ):
        from prefect.settings import PREFECT_API_URL

        os.environ["PREFECT_API_URL"] = PREFECT_API_URL.value()
        with patch("lfekt.retraining.folder.QUIET_SECONDS", 0):
            yield Workspace(home)


@pytest.fixture(scope="module")
def mlflow(workspace):
    from lfekt.tasks.tracking.client import connect

    return connect(workspace)


@pytest.fixture
def log(tmp_path):
    return save(first(40), tmp_path / "log.csv")
