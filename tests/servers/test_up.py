"""`lfekt up` as a user meets it: one terminal for the servers, and another in the same folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest

from lfekt.simulation import layouts
from lfekt.simulation.learners import simulate

pytestmark = pytest.mark.servers
BIN = Path(sys.executable).parent


def eventually(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found


def test_deployments_schedules_and_kills(tmp_path):
    folder, home = tmp_path / "my project", tmp_path / "home"
    workspace = folder / "workspace"
    layouts.write(simulate(80, exercises=40, concepts=5, answers=40), "own", workspace / "logs/maths/1.csv")
    (workspace / "logs/maths.toml").write_text("folds = 2\nmodel.dim = 16\ntrain.max_epochs = 8\n")
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "MLFLOW", "LFEKT"))}
    terminal = {"cwd": folder, "env": clean | {"HOME": str(home), "COLUMNS": "200"}, "text": True}

    def typed(line, *more):
        program, *arguments = line.split()
        done = subprocess.run([BIN / program, *arguments, *more], capture_output=True, **terminal)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(*parameters):
        return typed("prefect deployment run lfekt/full-pipeline", *parameters).split("UUID: ")[1].split()[0]

    def state(run):
        return httpx.get(f"{servers['prefect']}/flow_runs/{run}").json()["state_name"]

    def mlflow(path, **query):
        return httpx.post(f"{servers['mlflow']}/api/2.0/mlflow/{path}", json=query).json()

    up = subprocess.Popen([BIN / "lfekt", "up", "--cron", "* * * * *"], **terminal)
    try:
        eventually(lambda: (folder / "prefect.toml").exists() or up.poll() is not None)
        servers = json.loads((workspace / "servers/up.json").read_text())
        family = psutil.Process(up.pid).children(recursive=True)
        listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

        # A web page cannot reach the API, by a name of its own or from its own origin.
        for foreign in {"Host": "school.example"}, {"Origin": "http://school.example"}:
            assert httpx.post(f"{servers['prefect']}/flows/filter", headers=foreign).status_code == 403
        assert "<html" in httpx.get(servers["prefect"].removesuffix("api"), follow_redirects=True).text
        assert workspace.stat().st_mode & 0o077 == 0
        # With no limit there is no lease, which a sleeping machine would lose.
        assert "deployment:" not in typed("prefect gcl ls")

        # The schedule fires, and promotes a first model.
        alias = f"{servers['mlflow']}/api/2.0/mlflow/registered-models/alias?name=maths&alias=champion"
        eventually(lambda: httpx.get(alias).is_success)
        typed("prefect deployment schedule pause --all")

        # A run whose worker and process are killed is marked, and holds up no other.
        endless = start("-p", 'settings={"train.max_epochs": 99999, "train.patience": 99999}')
        eventually(
            lambda: state(endless) == "Running" and list(workspace.glob("datasets/*/cache/checkpoint-*"))
        )
        [worker] = [p for p in psutil.Process(up.pid).children() if "worker" in p.cmdline()]
        for process in [worker, *worker.children(recursive=True)]:
            process.kill()
        eventually(lambda: state(endless) == "Crashed")

        run = start()
        eventually(lambda: state(run) in ("Completed", "Failed", "Crashed"))
        assert state(run) == "Completed"
        runs = mlflow("runs/search", experiment_ids=["1"], filter=f"tags.`prefect.run` = '{run}'")["runs"]
        assert sorted(each["info"]["run_name"].partition(" ")[2] for each in runs) == ["", "fold 0", "fold 1"]

        # A run in the foreground shares the servers.
        assert json.loads(typed("lfekt retrain --dataset maths --json"))["outcome"] == "unchanged"
        assert not (workspace / "servers/temporary.log").exists()

        (workspace / "logs/maths/2.csv").write_text("no,log\n1,2\n")
        run = typed("prefect deployment run lfekt/retrain").split("UUID: ")[1].split()[0]
        eventually(lambda: state(run) in ("NeedsAttention", "Completed", "Failed"))
        found = httpx.get(f"{servers['prefect']}/flow_runs/{run}").json()["state"]
        assert (found["name"], found["type"]) == ("NeedsAttention", "FAILED") and "2.csv" in found["message"]
        family = psutil.Process(up.pid).children(recursive=True)
    finally:
        up.terminate()
        up.wait(120)
    assert up.returncode == 0
    assert not [process for process in family if process.is_running() and process.status() != "zombie"]
    assert not (folder / "prefect.toml").exists() and not (home / ".prefect").exists()
