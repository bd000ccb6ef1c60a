"""`benchmarks/gpu.py`, as far as a CPU can run it."""

import json
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.slow


def test_every_part_runs_at_a_small_size():
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--small", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(done.stdout.splitlines()[-1])
    assert (figures["weights"], figures["parity"]["passed"]) == ("random", True)
    for weights in ("lora", "full"):
        assert figures[f"sampling_{weights}"]["passed"]
        assert len(figures[f"update_{weights}"]["shared_0"]["tree_seconds"]) == 2
