import gc
import json
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores already.
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that a test builds.

# A shell starts its background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The longest files start first, so that no worker is left alone with one at the end.
FIRST = [
    *("test_runs", "test_cluster", "test_ranks", "test_vllm", "test_soak"),
    *("test_every_game", "test_experts", "test_exactness"),
]
# These need images, which CI builds while the others run.
LAST = [
    *("test_in_docker", "test_docker_runtime", "test_wheel", "test_code_in_docs"),
    *("test_isolation", "test_backends", "test_images", "test_python_tool"),
    *("test_qa", "test_wrapper", "test_textworld_games"),
]

NOT_FAST = ("model", "browser", "docker", "integration", "slow")
MARK_OF_FIXTURE = {
    "small_model": "model",
    "chromium": "browser",
    "docker": "docker",
    "need_docker": "docker",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    """The fast tests see no model, so one that lacks its mark fails on every machine."""
    if config.option.markexpr == "fast":
        empty = tempfile.TemporaryDirectory()
        config.add_cleanup(empty.cleanup)
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=empty.name)


def pytest_ignore_collect(collection_path, config):
    """Imports are much of the fast tests' time, so a file with none of them is not imported."""
    if config.option.markexpr == "fast" and collection_path.match("test_*.py"):
        marked = rf"(?m)^pytestmark = \[?\s*pytest\.mark\.({'|'.join(NOT_FAST)})\b"
        return bool(re.search(marked, collection_path.read_text(encoding="utf-8"))) or None


def pytest_make_parametrize_id(val):
    """Workers must agree on names, and gzip's bytes hold the time."""
    return f"{len(val)}-bytes" if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARK_OF_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARK_OF_FIXTURE[fixture])
        if not any(map(item.get_closest_marker, NOT_FAST)):
            item.add_marker("fast")
        # A file's tests share their fixtures, so they stay on one worker.
        item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    places = {name: place for place, name in enumerate([*FIRST, None, *LAST])}
    items.sort(key=lambda item: places.get(item.path.stem, places[None]))


def pytest_xdist_auto_num_workers():
    """One more than the cores, as many tests wait for a server or a container."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    """Each full garbage collection would walk torch and all else that has been imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder with public task files under `data`."""
    if "AGENTGYM_SHARED" not in os.environ:
        pytest.skip("AGENTGYM_SHARED does not name the folder that holds data/")
    return Path(os.environ["AGENTGYM_SHARED"])


@pytest.fixture(scope="session")
def vectors():
    """Worked values of the rules, by name. `AGENTGYM_VECTORS` can name another file of them."""
    file = os.environ.get("AGENTGYM_VECTORS") or Path(__file__).parent / "fixtures/vectors.json"
    return {case["name"]: case for case in json.loads(Path(file).read_text())["cases"]}


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A folder with a small random Llama and its tokenizer."""
    from support.models import real_tokenizer, small_network  # Not above: most tests need no torch.
    from support.small_tokenizer import small_tokenizer

    folder, tokenizer = tmp_path_factory.mktemp("small-model"), small_tokenizer()
    network = small_network("llama", len(real_tokenizer()), tie_word_embeddings=True)
    network.resize_token_embeddings(len(tokenizer))
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def quick(small_model):
    """Overrides that make a recipe run in a moment."""
    return {
        "model": small_model,
        "model.top_layers": 2,
        "updates": 4,
        "deterministic": True,
        "algorithm.groups": 3,
        "algorithm.group_size": 4,
        "optimizer.lr": 0.01,
        "sampling.max_new_tokens": 3,
        "eval.episodes": 14,
        "eval.every": 0,
        "log.progress": False,
        "log.curve": False,
    }


@pytest.fixture(scope="module")
def docker():
    """Where a base can be made locally it is, so that the tests need no registry."""
    from agentgym.containers import docker_problem  # Not above: the thread limit comes first.
    from agentgym.containers.images import local_base_problem

    if problem := docker_problem():
        if os.environ.get("CI"):
            pytest.fail(problem)
        pytest.skip(problem)
    with pytest.MonkeyPatch.context() as patch:
        if "AGENTGYM_BASE_IMAGE" not in os.environ and not local_base_problem():
            patch.setenv("AGENTGYM_BASE_IMAGE", "local")
        yield


@pytest.fixture(scope="session")
def need_docker():
    """The sandbox's image."""
    from agentgym import containers

    if problem := containers.docker_problem():
        pytest.skip(problem)
    with pytest.MonkeyPatch.context() as patch:
        if "AGENTGYM_BASE_IMAGE" not in os.environ and shutil.which("debootstrap"):
            patch.setenv("AGENTGYM_BASE_IMAGE", "local")
        containers.ensure_image("sandbox")
        yield


@pytest.fixture(scope="session")
def need_bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")


@pytest.fixture(scope="session")
def chromium():
    from agentgym import extras
    from agentgym_tools.browser.chromium import find_chromium

    if extras.missing("web") or not find_chromium():
        pytest.skip("this needs the web extra, and Chromium on PATH or in AGENTGYM_CHROMIUM")
