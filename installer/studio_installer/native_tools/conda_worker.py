"""Solves or links conda packages with py-rattler: python conda_worker.py JOB.json

It is a process of its own, so that a cancel ends it and its memory is returned. It writes its
answer over the job's file.
"""

import asyncio
import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any


async def solve(rattler: Any, job: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the packages that meet the job's specs, on a machine with its virtual packages."""
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
        )
        for name, version, build in job["virtual"]
    ]
    records = await rattler.solve(
        [job["channel"]],
        job["specs"],
        gateway=rattler.Gateway(cache_dir=Path(job["scratch"])),
        platforms=[job["subdir"], "noarch"],
        virtual_packages=virtual,
    )
    return [
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "url": record.url,
            "sha256": (record.sha256 or b"").hex(),
            "size": record.size,
        }
        for record in records
    ]


async def link(rattler: Any, job: dict[str, Any]) -> None:
    """Installs the job's files into its folder, as if that were already at its `prefix`."""
    records = [await rattler.RepoDataRecord.from_package_archive(path) for path in job["files"]]
    await rattler.install(
        records,
        job["folder"],
        cache_dir=Path(job["scratch"]),
        alternative_target_prefix=job["prefix"],
        execute_link_scripts=False,
        show_progress=False,
    )


def main(path: Path) -> int:
    """Does the job in a file, and returns the exit status."""
    job = json.loads(path.read_bytes())
    sys.path.insert(0, job["rattler"])
    task = solve if job["task"] == "solve" else link
    answer: dict[str, Any]
    try:
        answer = {"result": asyncio.run(task(importlib.import_module("rattler"), job))}
    except Exception as error:
        answer = {"kind": type(error).__name__, "error": str(error)}
    path.write_text(json.dumps(answer), "utf-8")
    return 0 if "result" in answer else 1


if __name__ == "__main__":
    # rattler's threads may still be running, and can crash an interpreter that shuts down.
    os._exit(main(Path(sys.argv[1])))
