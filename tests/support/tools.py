"""Native tools for tests: archives on a loopback server, and rows that describe them."""

import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import tarfile
import zipfile

# Like a real tool, it finds its other files from where it lies.
PROGRAM = '#!/bin/sh\nread -r greeting < "${0%/*}/../share/greeting"\necho "$greeting" "$@"\n'
BROKEN = "#!/bin/sh\necho it is broken\nexit 1\n"


def pack(path, files, links=()):
    """Writes a tar or zip archive, in which scripts are executable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    modes = {name: 0o755 if text.startswith("#!") else 0o644 for name, text in files.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in {**files, **dict(links)}.items():
                entry = zipfile.ZipInfo(name)
                kind = stat.S_IFREG | modes[name] if name in files else stat.S_IFLNK
                entry.external_attr = kind << 16
                archive.writestr(entry, text)
        return path
    with tarfile.open(path, f"w:{path.suffix[1:]}") as archive:
        for name, target in dict(links).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), modes[name]
            archive.addfile(entry, io.BytesIO(text.encode()))
    return path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {json.dumps(text)}" for key, text in value.items()) + "}"
    return json.dumps(value)


class Toolbox:
    """A world's server of archives, and its file of rows."""

    def __init__(self, world):
        self.world, self.server = world, world.serve()
        self.options = ["--no-torch", "--no-default-stack", "--rules", world.root / "rules"]

    def row(self, version, name="greeter", program=PROGRAM, links=(), **keys):
        """Returns the row of a tool that prints `hello VERSION`."""
        files = {f"top/bin/{name}": program, "top/share/greeting": f"hello {version}\n"}
        archive = pack(self.world.served / f"tools/{name}-{version}.tar.gz", files, links)
        url = f"{self.server.url}/tools/{archive.name}"
        keys = {"version": version, "programs": ["top/bin/*"], "verify": name, **keys}
        lines = "".join(f"{key} = {_as_toml(value)}\n" for key, value in keys.items())
        archives = f'archives = [{{ url = "{url}", sha256 = "{sha256(archive)}" }}]\n'
        return f'[[tool]]\nid = "{name}-{version}"\nname = "{name}"\n{lines}{archives}'

    def offer(self, *rows):
        self.world.rules("\n".join(rows))

    def says(self, *command):
        """Returns what a program of the venv prints, or None if there is none."""
        program = self.world.venv / "bin" / command[0]
        if not program.exists():
            return None
        env = {"PATH": f"{program.parent}{os.pathsep}{self.world.env['PATH']}"}
        return subprocess.check_output([program, *command[1:]], env=env, text=True).strip()

    def hide_machines_tools(self):
        self.world.env["PATH"] = str(self.world.bin)
        for name in ("sh", "uname"):
            (self.world.bin / name).symlink_to(shutil.which(name))

    def conda_channel(self, name, version, files, with_prefix=(), depends=()):
        """Adds a real conda package to a channel on the server, and returns that channel."""
        about = {"name": name, "version": version, "build": "0", "build_number": 0}
        about |= {"subdir": "noarch", "noarch": "generic", "depends": list(depends)}
        paths = []
        for path, text in files.items():
            digest = hashlib.sha256(text.encode()).hexdigest()
            entry = {"_path": path, "path_type": "hardlink", "sha256": digest}
            entry["size_in_bytes"] = len(text)
            if path in with_prefix:
                entry |= {"file_mode": "text", "prefix_placeholder": "/opt/placeholder"}
            paths.append(entry)
        info = {
            "info/index.json": json.dumps(about),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        channel = self.world.served / "channel"
        package = pack(channel / f"noarch/{name}-{version}-0.tar.bz2", info | files)
        listing = channel / "noarch/repodata.json"
        listed = json.loads(listing.read_text())["packages"] if listing.exists() else {}
        listed[package.name] = about | {"sha256": sha256(package), "size": package.stat().st_size}
        listing.write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": listed}))
        return channel
