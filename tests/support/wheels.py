"""Small real wheels and source archives, made on the spot."""

import base64
import hashlib
import io
import subprocess
import tarfile
import zipfile
from pathlib import Path

import tomli

STAND_IN = Path(__file__).with_name("stand_in_torch.py")


def wheel(
    folder,
    name,
    version="1.0",
    *,
    requires=(),
    files=None,
    tag="py3-none-any",
    script=None,
    extras=(),
    python=None,
):
    module = name.replace("-", "_")
    files = {f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else dict(files)
    info = f"{module}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Python: {python}"] if python else []
    headers += [f"Provides-Extra: {extra}" for extra in extras]
    headers += [f"Requires-Dist: {line}" for line in requires]
    files[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *headers, ""])
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if script:
        files[f"{module}/cli.py"] = "import sys\n\ndef main():\n    print(sys.prefix)\n"
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {module}.cli:main\n"
    folder.mkdir(parents=True, exist_ok=True)
    path, rows = folder / f"{module}-{version}-{tag}.whl", []
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            archive.writestr(zipfile.ZipInfo(member), data)
            rows.append(f"{member},sha256={digest},{len(data)}\n")
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), "".join(rows) + f"{info}/RECORD,,\n")
    return path


def offer(folder, name, releases, **options):
    """Writes a wheel for each version, whose package is that version's code."""
    for version, code in releases.items():
        files = {f"{name.replace('-', '_')}/__init__.py": code}
        wheel(folder, name, version, files=files, **options)


def torch(folder, version="2.13.0+cpu", *, requires=(), extras=(), files=None, **traits):
    """A stand-in for hardware that we lack. `traits` are described in stand_in_torch.py."""
    label = version.partition("+")[2]
    cuda = traits.pop("cuda", f"{label[2:4]}.{label[4:]}" if label.startswith("cu") else None)
    hip = traits.pop("hip", label[4:] if label.startswith("rocm") else None)
    content = {
        "torch/__init__.py": f"TRAITS = {traits!r}\n" + STAND_IN.read_text(),
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n",
        "torch/lib/libtorch.so": bytes(range(256)) * 16,
        **(files or {}),
    }
    return wheel(folder, "torch", version, requires=requires, extras=extras, files=content)


def torchvision(folder, version, torch_version):
    code = (
        "import torch\n"
        f"if torch.__version__.partition('+')[2] != {version.partition('+')[2]!r}:\n"
        "    raise RuntimeError('operator torchvision::nms does not exist')\n"
    )
    files = {"torchvision/__init__.py": code}
    return wheel(folder, "torchvision", version, requires=[f"torch=={torch_version}"], files=files)


def torchao(
    folder,
    version="0.18.0",
    code="import torch\nassert torch.distributed.is_available(), 'no collectives'\n",
):
    return wheel(folder, "torchao", version, files={"torchao/__init__.py": code})


def triton(folder, version, name="triton"):
    """Triton 3.5 moved triton_key."""
    home = (
        "runtime/cache"
        if tuple(map(int, version.split(".")[:2])) >= (3, 5)
        else "compiler/compiler"
    )
    files = {
        f"triton/{part}.py": ""
        for part in ("runtime/__init__", "runtime/cache", "compiler/__init__", "compiler/compiler")
    }
    files |= {
        "triton/__init__.py": f"__version__ = {version!r}\n",
        f"triton/{home}.py": "def triton_key():\n    return 'key'\n",
    }
    files["triton/__init__.py"] += (
        "Config = dict\nConfig = lambda options: options\njit = lambda kernel: kernel\n"
    )
    files["triton/__init__.py"] += (
        "class _Kernel:\n    def __getitem__(self, grid):\n        return lambda source, target: "
        "setattr(target, 'value', source.value * 2)\n"
    )
    files["triton/__init__.py"] += "autotune = lambda configs, key: lambda kernel: _Kernel()\n"
    files["triton/language.py"] = "constexpr = int\n"
    return wheel(folder, name, version, files=files)


_BACKEND = """
import pathlib, zipfile

def _write(folder, files):
    info = "{module}-{version}.dist-info"
    files[info + "/METADATA"] = "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
    files[info + "/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[info + "/RECORD"] = "".join(path + ",,\\n" for path in [*files, info + "/RECORD"])
    name = "{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(pathlib.Path(folder, name), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return name

def build_wheel(folder, *_, **__):
    {before}
    return _write(folder, {{"{module}.py": pathlib.Path("{module}.py").read_text()}})

def build_editable(folder, *_, **__):
    return _write(folder, {{"{module}.pth": str(pathlib.Path.cwd())}})
"""


def project(folder, name, version="1.0", *, before="pass", build_requires=()):
    """A source tree with its own build backend, so that building it needs no index."""
    module = name.replace("-", "_")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{module}.py").write_text(f"VERSION = {version!r}\n")
    (folder / "backend.py").write_text(
        _BACKEND.format(name=name, module=module, version=version, before=before)
    )
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "{version}"\n[build-system]\n'
        f'requires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder


def repository(folder, name, *, branches):
    """A git repository of a project, with one more commit on each branch."""
    git = ["git", "-C", project(folder, name), "-c", "user.name=a", "-c", "user.email=a@b.invalid"]
    commands = [["init", "-q"], ["add", "."]]
    for branch in branches:
        commands += [["checkout", "-qb", branch], ["commit", "-q", "--allow-empty", "-m", branch]]
    for command in commands:
        subprocess.run([*git, *command], check=True)
    return folder


def sdist(folder, scratch, name, version="1.0", **options):
    stem = f"{name.replace('-', '_')}-{version}"
    tree = project(scratch / stem, name, version, **options)
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / f"{stem}.tar.gz", "w:gz") as archive:
        archive.add(tree, stem)
        info = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n".encode()
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(info)
        archive.addfile(entry, io.BytesIO(info))
    return folder / f"{stem}.tar.gz"


_SETUP_BACKEND = """
def prepare_metadata_for_build_wheel(folder, *_, **__):
    _run_setup()
    info = pathlib.Path(folder, "{module}-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n")
    return info.name

def _run_setup():
    names = {{"SEEN": None}}
    exec(pathlib.Path("setup.py").read_text(), names)
    pathlib.Path("{module}.py").write_text(f"SEEN = {{names['SEEN']!r}}")
"""


def setup_py_sdist(folder, name, code, *, build_requires=()):
    """An archive that runs `code` for its metadata and its wheel, which keeps the name SEEN."""
    module = name.replace("-", "_")
    backend = _BACKEND + _SETUP_BACKEND
    files = {
        "setup.py": code,
        "backend.py": backend.format(
            name=name, module=module, version="1.0", before="_run_setup()"
        ),
        "pyproject.toml": f"[build-system]\nrequires = {list(build_requires)}\n"
        'build-backend = "backend"\nbackend-path = ["."]\n',
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-1.0.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for member, text in files.items():
            entry = tarfile.TarInfo(f"{module}-1.0/{member}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return path


_PREBUILT_BACKEND = """
import glob, os, shutil

def build_wheel(folder, *_, kind="wheel", **__):
    return os.path.basename(shutil.copy(glob.glob(f"built/{kind}/*.whl")[0], folder))

def build_editable(folder, *_, **__):
    return build_wheel(folder, kind="editable")
"""


def studio(folder, body="", *, name="my-studio", code="ORIGIN = 'folder'\n", dynamic=()):
    """A project that builds with no index. `body` continues its [project] table.

    Only its build tells of the `dynamic` dependencies.
    """
    text = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    text += f'[project]\nname = "{name}"\nversion = "1.0"\n'
    text += 'dynamic = ["dependencies"]\n' if dynamic else ""
    table, module = tomli.loads(text + body)["project"], name.replace("-", "_")
    extras = table.get("optional-dependencies", {})
    requires = [*table.get("dependencies", dynamic)]
    requires += [f'{line}; extra == "{extra}"' for extra in extras for line in extras[extra]]
    (folder / "src" / module).mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(text + body + "\n")
    (folder / "backend.py").write_text(_PREBUILT_BACKEND)
    (folder / "src" / module / "__init__.py").write_text(code)
    contents = {
        "wheel": {f"{module}/__init__.py": code},
        "editable": {f"{module}.pth": f"{folder / 'src'}\n"},
    }
    for kind, files in contents.items():
        wheel(folder / "built" / kind, name, requires=requires, extras=extras, files=files)
    return folder
