"""A studio whose server is one of the venv's native tools counts as running."""

import os
import shutil
import subprocess

from studio_installer.host.processes import processes
from support.world import linux_only


@linux_only
def test_a_native_tool_runs_in_its_own_venv_only(tmp_path):
    folder = tmp_path / "env/tools/node"
    folder.mkdir(parents=True)
    with subprocess.Popen(
        [shutil.copy(shutil.which("cat"), folder)], stdin=subprocess.PIPE
    ) as tool:
        for name, expected in (("env", [tool.pid]), ("other", [])):
            assert [
                p.pid for p in processes(tmp_path / name, os.environ) if p.is_in_venv
            ] == expected
