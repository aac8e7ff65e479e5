"""The researcher's and the engineer's pages, typed into a shell as they stand."""

import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest

pytestmark = pytest.mark.servers


def follow(page, folder, changes=()):
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for old, new in changes:
        script = script.replace(old, new)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "MLFLOW", "LFEKT"))}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "HOME": str(folder)}
    with (folder / "output").open("w") as output:
        # The shell stays until its input closes, so that what it left running can be found.
        command = ["bash", "-c", f"set -e; trap 'echo ended $?; read' EXIT\n{script}"]
        shell = psutil.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            text=True,
        )
        printed = ""
        try:
            for line in shell.stdout:
                printed += line
                if re.search(r"ended \d+$", line):
                    break
        finally:
            family = shell.children(recursive=True)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            shell.stdin.close()
            for process in psutil.wait_procs(family, 60)[1]:
                process.kill()
    assert printed.endswith("ended 0\n"), printed + (folder / "output").read_text()
    return printed


def test_the_researchers_page(tmp_path):
    follow("researcher.md", tmp_path)
    [table] = tmp_path.glob("workspace/datasets/assist2009/**/results.csv")
    assert pl.read_csv(table).height == 4
    assert table.with_suffix(".tex").exists()


def test_the_engineers_page(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    printed = follow("engineer.md", tmp_path, [("5001", port)])
    assert re.search(r'"exercise": "1044", "p": 0\.\d+, "mastery": \[\{"concept"', printed)
