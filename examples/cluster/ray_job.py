"""Installs once on each node of a Ray cluster, and then trains in those venvs.

    python ray_job.py /shared/bundle '$TMPDIR/studio-env' /shared/train.py

Run it with the cluster's own Python, and make the bundle with the cluster's version of Ray. Each
node expands the variables in the venv's path itself.
"""

import json
import os
import runpy
import socket
import subprocess
import sys

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
def install(bundle: str, venv: str) -> str:
    """Installs or repairs this node's venv, and returns its Python."""
    # Ray wants the same Python in every worker, so the venv is made from the one that runs this.
    command = [sys.executable, f"{bundle}/install.py", "--venv", os.path.expandvars(venv)]
    finished = subprocess.run([*command, "--wait", "3600", "--json"], stdout=subprocess.PIPE)
    result = json.loads(finished.stdout.splitlines()[-1])
    if error := result["error"]:
        raise RuntimeError(f"{error['message']}\n{error['fix']}")
    return f"{result['venv']}/bin/python"


@ray.remote(num_cpus=0)
def free_port() -> int:
    """Returns a port that nothing on this node uses."""
    with socket.create_server(("", 0)) as server:
        return int(server.getsockname()[1])


@ray.remote(max_calls=1, max_retries=0)
def run_rank(variables: dict[str, str], script: str | None) -> None:
    """Runs a script as one rank. Without a script, it checks that the ranks agree."""
    os.environ.update(variables)
    if script is None:
        subprocess.run([sys.executable, "-m", "studio_runtime.cluster"], check=True)
    else:
        sys.argv = [script]
        runpy.run_path(script, run_name="__main__")


def on(node: dict) -> dict:
    """Returns the options that place a task on a node."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}


def main(bundle: str, venv: str, script: str) -> None:
    """Runs the check and then the script, with one rank for each GPU, or for a node without any."""
    ray.init(address="auto")
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    pythons = ray.get([install.options(**on(node)).remote(bundle, venv) for node in nodes])
    ranks = []
    for node, python in zip(nodes, pythons, strict=True):
        gpus = int(node["Resources"].get("GPU", 0))
        options = on(node) | {"num_gpus": min(gpus, 1), "runtime_env": {"py_executable": python}}
        ranks += [run_rank.options(**options)] * max(gpus, 1)

    for program in (None, os.path.abspath(script)):
        # Ray shows each task only its own GPU.
        shared = {"WORLD_SIZE": str(len(ranks)), "LOCAL_RANK": "0"}
        shared["MASTER_ADDR"] = nodes[0]["NodeManagerAddress"]
        shared["MASTER_PORT"] = str(ray.get(free_port.options(**on(nodes[0])).remote()))
        ray.get([task.remote(shared | {"RANK": str(n)}, program) for n, task in enumerate(ranks)])


if __name__ == "__main__":
    main(*sys.argv[1:])
