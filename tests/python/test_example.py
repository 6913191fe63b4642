"""examples/train.py."""

import os
import re
import signal
import subprocess
import sys

import pytest

from cluster import BUILD, ROOT
from spatefs.torch import latest_checkpoint


def command(url, steps, *flags):
    return [sys.executable, ROOT / "examples/train.py", url, f"--steps={steps}", *flags]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(BUILD), prepend=os.pathsep)
    killed = f"{folder.url}/killed"
    # It saves at every step, so the kill is likely to fall inside a save.
    endless = command(killed, 10**9, "--save-every=1")
    with subprocess.Popen(endless, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert any(line.startswith(b"step 5:") for line in process.stdout)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    with pytest.raises(PermissionError):
        (folder.mounted / "killed/data/new").touch()

    saved = int(latest_checkpoint(f"{killed}/checkpoints").rpartition("-")[2])
    steps = saved + 40  # Over two ends of an epoch.
    resumed = subprocess.check_output(command(killed, steps), text=True)
    assert f"resumed after step {saved}\n" in resumed
    assert len(os.listdir(folder.mounted / "killed/checkpoints")) == 2

    unbroken = subprocess.check_output(command(f"{folder.url}/unbroken", steps), text=True)
    assert "resumed" not in unbroken
    assert re.fullmatch("final weights: [0-9a-f]{64}", unbroken.splitlines()[-1])
    assert resumed.splitlines()[-1] == unbroken.splitlines()[-1]
