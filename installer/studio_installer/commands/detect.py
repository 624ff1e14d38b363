"""Prints this machine as a host file."""

import json
from typing import Any

from studio_installer.formats.host import dump_host
from studio_installer.host import interpreter
from studio_installer.host.detect import detect_host
from studio_installer.inputs.tables import load_tables
from studio_installer.policy import advice
from studio_installer.policy.gpus import identify
from studio_installer.util.locations import constraints_folder
from studio_installer.util.run import Run


def this_host(run: Run) -> dict[str, Any]:
    run.events.stage("detect")
    given, python = run.options.given, interpreter.running()
    if "python" in given:
        from studio_installer.pipeline import pythons

        python = pythons.find(given["python"], run)
    tables = load_tables([constraints_folder()], given.get("rules", ()))
    host = identify(detect_host(run.environ, python, tables.mask_variables), tables)
    for doubt in host.doubts:
        run.events.warning(advice.doubt_warning(doubt, tables))
    # A GPU's serial number matters only to a mask that names it.
    if not any("GPU-" in value for value in host.env.values()):
        host = host._replace(gpus=tuple(gpu._replace(uuid=None) for gpu in host.gpus))
    return dump_host(host)


def detect(run: Run) -> dict[str, Any]:
    host = this_host(run)
    return {"host": host, "text": json.dumps(host, indent=2)}
