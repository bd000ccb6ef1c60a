import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder with `vectors.json`, and with public task files under `data`."""
    if "AGENTGYM_SHARED" not in os.environ:
        pytest.skip("AGENTGYM_SHARED does not name the folder with vectors.json and data")
    return Path(os.environ["AGENTGYM_SHARED"])


@pytest.fixture(scope="session")
def vectors(shared):
    """Worked examples of the rules, by name."""
    cases = json.loads((shared / "vectors.json").read_text())["cases"]
    return {case["name"]: case for case in cases}
