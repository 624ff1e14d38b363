"""Requirements, markers, netrc and proxies give what pip gives, but where the manual differs."""

import os
import platform
import re
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from pip._internal.commands import create_command
from pip._internal.exceptions import InstallationError
from pip._internal.req.constructors import install_req_from_parsed_requirement
from pip._internal.req.req_file import parse_requirements as parse_as_pip
from pip._vendor import requests

from studio_installer.host.detect import for_python
from studio_installer.index import access
from studio_installer.index.settings import settings_for
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.names import normalize
from studio_installer.model.request import Request
from studio_installer.requirements.reader import RequirementsReader
from studio_installer.requirements.request_files import with_request_files
from studio_installer.util import interpreter
from support.world import posix_only

HOST = for_python(Host("linux", "x86_64", "3"), interpreter.running())
VARIABLES = {"NAME": "from-variable", "EMPTY": ""}


def joined(*parts):
    return st.tuples(*(st.sampled_from(p) if isinstance(p, list) else p for p in parts)).map(
        "".join
    )


def maybe(strategy):
    return st.just("") | strategy


GAP = ["", " ", "  ", "\t", " \\\n", " \\\n    "]
VERSIONS = ["1", "3", "3.10", "3.11", "3.11.7", "3.99", "3.11.0rc1", platform.python_version()]
COMPARISON = joined(
    ["python_version", "python_full_version", "implementation_version"],
    [" < ", "<=", " == ", "!=", " >= ", ">", " in ", " not in "],
    [f'"{version}"' for version in VERSIONS] + ["'3.11 3.12'", "'3.11.*'"],
) | joined(
    [
        *("sys_platform", "os_name", "platform_system", "platform_machine", "implementation_name"),
        *("platform_python_implementation", "platform_release", "extra", "os.name"),
    ],
    [" == ", "!=", " in ", " not in "],
    ["'linux'", "'posix nt'", '"Linux"', "'x86_64'", "'AMD64'", "'cpython'", "'CPython'", "''"],
)
MARKER = st.recursive(
    COMPARISON,
    lambda inner: joined(inner, [" and ", " or "], inner) | joined(["("], inner, [")"]),
    max_leaves=4,
)
NAME = ["one", "My_Pkg.two", "a-b", "${NAME}", "x9"]
EXTRAS = ["", "", "[a]", "[B_c, a]", " [a]", "[]"]
CLAUSE = joined(["==", ">=", "<", "!=", "~=", "===", "== "], ["1.0", "2.1.3", "1.0rc1", "1!2.0"])
SPECIFIER = maybe(CLAUSE | joined(CLAUSE, [",", " , "], CLAUSE) | joined(["("], CLAUSE, [")"]))
URL = [
    "https://files.example/one-1.0-py3-none-any.whl",
    "https://files.example/one-1.0.tar.gz#sha256=00",
    "git+https://git.example/one.git@v1#subdirectory=a",
]
HASHES = maybe(joined([" --hash=sha256:ab", " \\\n --hash sha512:cd"], ["", " --hash=sha256:ef"]))
REQUIREMENT = joined(
    joined(NAME, EXTRAS, GAP, SPECIFIER, maybe(joined(GAP, [";", "; "], MARKER)))
    | joined(["one"], EXTRAS, [" @ ", "@"], URL, maybe(joined([" ; "], MARKER)))
    | joined([URL[0], f"{URL[2]}&egg=one"], maybe(joined(["; ", " ; "], MARKER))),
    HASHES,
)
OPTION = st.sampled_from(
    [
        *(
            "-i https://a.example/simple",
            "--index-url=https://b.example/simple",
            "-ihttps://c.example",
        ),
        *("--extra-index-url https://d.example/simple", "--extra-index-url 'https://e.example'"),
        *("-f https://f.example/links", "--find-links=https://g.example --pre", "--prefer-binary"),
        *("-r other.txt", "-rother.txt", "--requirement=other.txt", "-c limits.txt"),
    ]
)
LINE = joined(["", "  "], REQUIREMENT | OPTION | st.just(""), ["", " # note", "\t#a;b", "  "])
FILE = joined(st.lists(LINE, max_size=5).map("\n".join), ["", "\n", "\r\n"])


class Said(NamedTuple):
    install: set
    constraints: set
    sources: set


def described(name, extras, specifier, url, hashes):
    extras = frozenset(map(normalize, extras))
    return normalize(name), extras, SpecifierSet(specifier), url, frozenset(hashes)


def by_pip(path):
    command = create_command("install", isolated=True)
    options, _ = command.parse_args([])
    session = command._build_session(options)
    finder = command._build_package_finder(options, session)
    said = Said(set(), set(), set())
    for parsed in parse_as_pip(str(path), session, finder, options):
        item = install_req_from_parsed_requirement(parsed)
        if item.match_markers():
            url = item.link.url if item.link else None
            hashes = [
                f"{kind}:{text}" for kind, texts in item.hash_options.items() for text in texts
            ]
            specifier = "" if url else str(item.specifier)
            entry = described(item.name, item.extras, specifier, url, hashes)
            (said.constraints if item.constraint else said.install).add(entry)
    said.sources.update(finder.index_urls, finder.find_links)
    return said


def by_us(path):
    request = Request(requirements=(str(path),))
    inputs = with_request_files(Inputs(), request, (), None, HOST, os.environ)
    install, constraints, _, _ = (
        {described(i.name, i.extras, i.specifier, i.url, i.hashes) for i in kind}
        for kind in inputs.requirements
    )
    sources = settings_for(request, inputs, {}, {}).sources
    return Said(install, constraints, {source.url for source in sources})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("like-pip")
    (folder / "other.txt").write_text("other>1\n-c limits.txt\n")
    (folder / "limits.txt").write_text("limited<2\n")
    with mock.patch.dict(os.environ, VARIABLES, PIP_CONFIG_FILE=os.devnull):
        yield folder


@settings(max_examples=150)
@given(text=FILE)
def test_a_requirements_file_says_what_it_says_to_pip(folder, text):
    # In pip, and not here, --index-url drops the extra indexes before it.
    assume(not re.search(r"(?s)--extra-index-url.*(-i ?h|--index-url)", text))
    (path := folder / "requirements.txt").write_bytes(text.encode())
    try:
        expected = by_pip(path)
    except (InstallationError, ValueError):
        reject()
    assert by_us(path) == expected


@settings(max_examples=300)
@given(marker=MARKER)
def test_a_marker_holds_where_it_holds_for_pip(marker):
    from pip._internal.req.constructors import install_req_from_line

    line = f"one; {marker}"
    ours = RequirementsReader(HOST, {}).line(line, "a test") is not None
    assert ours == install_req_from_line(line).match_markers()


@settings(max_examples=200)
@given(line=joined(NAME[:3], EXTRAS, st.lists(CLAUSE, max_size=3).map(",".join)))
def test_a_line_reads_the_same_with_a_marker_that_holds(line):
    read = RequirementsReader(HOST, {}).line
    assert read(line, "a test") == read(f"{line} ; os_name != ''", "a test")


def pips_request(url, *arguments):
    """Returns the proxy and the credentials with which pip would ask for an address."""
    command = create_command("download", isolated=True)
    options, _ = command.parse_args([*arguments, "--no-cache-dir", "--keyring-provider=disabled"])
    session = command._build_session(options)
    with mock.patch.object(session, "send") as send:
        session.get(url)
    (request,), keywords = send.call_args
    return requests.utils.select_proxy(url, keywords["proxies"]), request.headers.get(
        "Authorization"
    )


@pytest.mark.parametrize(
    "no_proxy",
    [
        "",
        "*",
        "example",
        ".index.example",
        "dex.example",
        "a, index.example:8080",
        "10.0.0.0/8",
        "10.1.2.3",
        "::1",
    ],
)
@pytest.mark.parametrize(
    ("variables", "pip"),
    [
        ({"HTTPS_PROXY": "http://secure:1"}, {}),
        ({"http_proxy": "http://lower:1", "HTTP_PROXY": "http://upper:1"}, {}),
        ({"ALL_PROXY": "socks5://all:1", "https_proxy": "http://secure:1"}, {}),
        ({"HTTPS_PROXY": "http://secure:1"}, {"proxy": "http://pips:1"}),
        ({"ALL_PROXY": "http://all:1"}, {"no-proxy-env": "1"}),
    ],
    ids=["https", "case", "all", "pip's own", "none"],
)
@posix_only
def test_a_request_takes_the_proxy_that_pips_would(variables, pip, no_proxy):
    arguments = [f"--{key}={value}" if key == "proxy" else f"--{key}" for key, value in pip.items()]
    hosts = ("index.example", "a.index.example:8080", "index.example:8080", "10.1.2.3:81", "[::1]")
    ours = settings_for(Request(), Inputs(), pip, {})
    environ = {**variables, "NO_PROXY": no_proxy, "PIP_CONFIG_FILE": os.devnull}
    with mock.patch.dict(os.environ, environ, clear=True):
        for url in (f"{scheme}://{host}/" for scheme in ("http", "https") for host in hosts):
            assert access.proxy_for(url, ours) == pips_request(url, *arguments)[0], url


@pytest.mark.parametrize(
    "netrc",
    [
        "machine index.example login me password secret",
        "machine other.example login me password secret",
        "# work\nmachine index.example\n  login me\n  password a:b#c\r\n",
        "machine index.example account me password secret",
        "machine other.example login a password b\ndefault login anyone password open",
        "machine index.example login me password",
        "nonsense",
    ],
)
@pytest.mark.parametrize("name", [".netrc", "_netrc", "by-variable"])
def test_a_request_has_the_credentials_that_pips_would(tmp_path, netrc, name):
    (tmp_path / name).write_text(netrc), (tmp_path / name).chmod(0o644)
    environ = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path)) | {
        "PIP_CONFIG_FILE": os.devnull
    }
    environ |= {"NETRC": str(tmp_path / name)} if name == "by-variable" else {}
    with mock.patch.dict(os.environ, environ):
        for userinfo in ("", "token@", "user:pass%40word@"):
            index = f"https://{userinfo}index.example:8080/simple"
            ours = settings_for(Request(index_url=index), Inputs(), {}, {})
            from_netrc = access.netrc_authorization("https://index.example:8080/")
            expected = pips_request(f"{index}/one/", f"--index-url={index}")[1]
            assert access.authorization_for(f"{index}/one/", ours, from_netrc) == expected, index
