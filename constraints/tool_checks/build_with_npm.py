"""npm runs a project's script, in which Node computes something and writes it to a file."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = """
const digest = require("crypto").createHash("sha256").update("studio").digest("hex");
require("fs").writeFileSync("built.txt", digest);
"""

npm = shutil.which("npm")
if npm is None:
    sys.exit("there is no npm")
Path("build.js").write_text(SCRIPT)
Path("package.json").write_text(json.dumps({"scripts": {"build": "node build.js"}}))
subprocess.call([npm, "run", "build", "--offline", "--no-update-notifier", "--cache", "cache"])
built = Path("built.txt")
if not built.exists() or built.read_text() != hashlib.sha256(b"studio").hexdigest():
    sys.exit("npm cannot run a script with Node")
