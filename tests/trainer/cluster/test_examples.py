"""The shell of the Slurm script and the KubeRay manifest runs, with stand-ins for what it starts.

Their arguments then go through Ray's own parser, and ours.
"""

import os
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from agentgym.util.settings import parse_assignments
from agentgym_train.config.recipe import load_config
from support import ROOT

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20"),
]

pytest.importorskip("ray")
EXAMPLES = ROOT / "examples/clusters"
START = "agentgym_train.cluster.start"
STAND_INS = {
    "scontrol": "printf '%s\\n' a b c",
    "srun": 'node=${3#--nodelist=}; shift 3; NODE=$node exec "$@"',
    "python": f'[ "$1" = -c ] && exec {sys.executable} "$@"; note "$@"; [ -z "$BROKEN" ]',
    "ray": '[ -z "$BROKEN" ] && until [ -s a ]; do sleep 0.01; done',
    "agentgym": 'note "$@"',
}


def run_shell(folder, *arguments, **variables):
    """Commands are noted after their token, in a file for each node. The trainer's is `here`."""
    note = 'note() { echo "${RAY_AUTH_MODE}:${RAY_AUTH_TOKEN} $*" >> "${NODE:-here}"; }'
    for name, body in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/bash\n{note}\n{body}\n")
        (folder / name).chmod(0o755)
    variables |= {"PATH": f"{folder}:{os.defpath}", "SLURM_JOB_NODELIST": "[a-c]"}
    options = {"cwd": folder, "env": variables, "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run(["bash", *arguments], **options)


def ray_options(words):
    from ray.scripts.scripts import start

    return start.make_context("start", words[words.index(START) + 1 :]).params


def cluster_of(words):
    settings = parse_assignments(word for word in words if word.startswith("cluster."))
    return load_config(words[words.index("train") + 1], settings).cluster


def test_the_slurm_script_joins_all_nodes_under_one_token(tmp_path):
    assert not run_shell(tmp_path, EXAMPLES / "slurm.sh", "grpo", "cluster.ranks=3").returncode
    head, *others, trainer = ((tmp_path / n).read_text().split() for n in (*"abc", "here"))
    (token,) = {words[0] for words in (head, *others, trainer)}
    assert len(token.removeprefix("token:")) == 64
    cluster = cluster_of(trainer)
    assert ray_options(head)["head"]
    assert (cluster.address, cluster.nodes) == (f"a:{ray_options(head)['port']}", 3)
    assert [ray_options(words)["address"] for words in others] == [cluster.address] * 2


def test_the_slurm_script_ends_if_the_head_does(tmp_path):
    done = run_shell(tmp_path, EXAMPLES / "slurm.sh", "grpo", BROKEN="1")
    assert (done.returncode, "did not start" in done.stderr) == (1, True)


def test_the_manifest_s_job_fits_its_cluster(tmp_path):
    ray, job = YAML(typ="safe").load_all(EXAMPLES / "kuberay.yaml")
    (group,) = ray["spec"]["workerGroupSpecs"]
    head, node, trainer = (
        part["template"]["spec"]["containers"][0]
        for part in (ray["spec"]["headGroupSpec"], group, job["spec"])
    )
    variables = {each["name"]: each.get("value", "") for each in trainer["env"]}
    assert not run_shell(tmp_path, "-c", *trainer["args"], **variables).returncode
    joining, training = map(str.split, (tmp_path / "here").read_text().splitlines())
    cluster, port = cluster_of(training), ray_options(head["command"] + head["args"])["port"]
    assert cluster.address == ray_options(joining)["address"]
    assert cluster.address == f"{ray['metadata']['name']}-head-svc:{port}"
    assert cluster.nodes == group["replicas"] + 2
    assert cluster.ranks + cluster.workers == group["replicas"]
    assert cluster.cpus <= int(node["resources"]["limits"]["cpu"])
