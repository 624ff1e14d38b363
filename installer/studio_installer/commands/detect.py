"""`detect`: prints this machine as a host file."""

import json

from studio_installer.host.detect import for_python
from studio_installer.host.file_format import dump_host
from studio_installer.model.goal import config_for
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.results import Printed
from studio_installer.pythons.initial import python_for_new_venv
from studio_installer.stages.observe import observe_machine
from studio_installer.tables.loading import load_tables
from studio_installer.torch import advice
from studio_installer.util.locations import constraints_folder
from studio_installer.util.run import Run


def detect(options: RunOptions, run: Run) -> Printed:
    """Returns the host file, for the running Python or the one that --python specifies."""
    run.events.stage("detect")
    request = Request(**options.given)
    tables = load_tables([constraints_folder()], request.rules)
    config = config_for(options, request, tables)
    host = observe_machine(config, run)
    if request.python:
        host = for_python(host, python_for_new_venv(host, config, run))
    for detection_warning in host.detection_warnings:
        run.events.warning("hardware", advice.describe_detection_warning(detection_warning, tables))
    # A GPU's UUID is only needed if a variable like CUDA_VISIBLE_DEVICES selects GPUs by UUID.
    if not any("GPU-" in value for value in host.env.values()):
        host = host._replace(gpus=tuple(gpu._replace(uuid=None) for gpu in host.gpus))
    host_file = dump_host(host)
    return Printed(json.dumps(host_file, indent=2), host_file=host_file)
