"""How time grows with the size of each input: python scripts/benchmark_growth.py [NAME ...]

Each input is read at one size and at ten times that. Linear growth is a ratio of 10, and the script
exits 1 if any is above 25. Run it with the tool environment's Python.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from studio_installer import api
from studio_installer.builds.needs import first_error
from studio_installer.index.pages import listed_file, parse_page
from studio_installer.model.credentials import redact
from studio_installer.tables.causes import recognise
from studio_installer.tables.loading import load_tables
from studio_installer.transaction.journal_file import read_moves
from studio_installer.util.locations import constraints_folder
from studio_installer.uv import messages
from studio_installer.venv.distributions import parse_record

LIMIT = 25
# Below this many seconds, a ratio is noise.
RESOLUTION = 0.01
HOST = {"os": "linux", "arch": "x86_64", "python": "3.12", "glibc": "2.35"}
RULE = '[[rule]]\nid = "r{0}"\nreason = "Tested."\n{1}\n'

Text = Callable[[int], str]


def numbered(template: str) -> Text:
    """Returns a maker of so many copies of a template, each with its number."""
    return lambda count: "".join(template.replace("#N", str(number)) for number in range(count))


def within(start: str, middle: str, end: str = "") -> Text:
    """Returns a maker of one text whose middle is repeated."""
    return lambda count: start + numbered(middle)(count) + end


def rules(effect: str) -> Text:
    """Returns a maker of so many rules."""
    return numbered(RULE.format("#N", effect))


def plan_with(option: str, text: str) -> None:
    """Plans with a file for one option. A refusal is as good an end as a plan."""
    Path("host.json").write_text(json.dumps(HOST))
    Path("input.toml").write_text(text)
    given: dict[str, Any] = {
        "host": "host.json",
        option: "input.toml" if option == "host" else ["input.toml"],
    }
    result = api.plan(api.Options(no_resolve=True, cache_dir="cache", **given))
    if result.exit == 1:
        sys.exit(str(result.error))


def plan_adding(text: str) -> None:
    """Plans with an --add for each line."""
    Path("host.json").write_text(json.dumps(HOST))
    api.plan(api.Options(no_resolve=True, cache_dir="cache", host="host.json", add=text.split()))


def read_page(kind: str, text: str) -> None:
    """Reads an index page down to its files."""
    with contextlib.suppress(ValueError):
        for link in parse_page(text.encode(), kind, "https://index.example/a/", "a"):
            listed_file(link)


def read_failure(text: str) -> None:
    """Reads a failure's output in every way that we do."""
    redact(text)
    recognise(text, load_tables([constraints_folder()]))
    messages.packages_named(f"No solution found {text}")
    first_error(text)
    messages.lacking_versions(text)


REQUIREMENTS, RULES = partial(plan_with, "requirements"), partial(plan_with, "rules")
HTML, JSON = partial(read_page, "text/html"), partial(read_page, "json")
GPU = '{"vendor": "nvidia", "name": "card #N", "arch": "sm_89"},'
CASES: dict[str, tuple[Callable[[str], object], Text, int]] = {
    "packages": (REQUIREMENTS, numbered("p#N>=1\n"), 1000),
    "limits on one package": (REQUIREMENTS, numbered("one!=1.#N\n"), 1000),
    "limits on torch": (REQUIREMENTS, numbered("torch!=1.#N\n"), 500),
    "ranges of torch": (REQUIREMENTS, numbered("torch>=1.#N,!=1.#N.*\n"), 500),
    "clauses of one line": (REQUIREMENTS, within("torch>1", ",!=1.#N"), 500),
    "a freeze": (REQUIREMENTS, within("torch==2.9.1\n", "nvidia-cu#N==1\n"), 1000),
    "continuations": (REQUIREMENTS, within("one", " \\\n", ">=1"), 5000),
    "hashes": (REQUIREMENTS, within("one==1", " --hash=sha256:#N"), 800),
    "extras": (REQUIREMENTS, within("one[", "e#N,", "last]"), 2000),
    "markers": (REQUIREMENTS, within("one; ", "os_name=='#N' or ", "os_name=='nt'"), 500),
    "spaces in a line": (REQUIREMENTS, within("one", " ", ">=1"), 15000),
    "a long name": (REQUIREMENTS, within("a", "-b"), 9000),
    "a long path": (REQUIREMENTS, within("./", "a [ "), 4000),
    "a long URL": (REQUIREMENTS, within("a @ https://h/a.zip?", "key"), 5000),
    "URLs": (REQUIREMENTS, numbered("p#N @ https://u:p@h/p#N.zip\n"), 500),
    "index options": (REQUIREMENTS, numbered("--extra-index-url https://h/#N\n"), 1000),
    "spaces in an option": (REQUIREMENTS, within("-f", " ", "x y"), 15000),
    "--add": (plan_adding, numbered("p#N\n"), 1000),
    "a long --add": (plan_adding, within("", "a"), 10000),
    "rules that pin": (RULES, rules('pin = ["p#N<2"]'), 300),
    "rules about one package": (RULES, rules('pin = ["peft!=0.#N"]'), 300),
    "rules that clash last": (
        RULES,
        within("", RULE.format("#N", 'pin = ["a>1.#N"]'), RULE.format("x", 'pin = ["a<1.299"]')),
        300,
    ),
    "rules that skip": (RULES, rules('skip = ["p#N"]'), 300),
    "rules that swap": (RULES, rules('swap = { p#N = "q#N" }'), 300),
    "rules that try": (RULES, rules('best_effort = true\nadd = ["p#N"]\npin = ["p#N<2"]'), 300),
    "packages of a stack": (RULES, numbered('[[package]]\nname = "p#N"\n'), 500),
    "choices in a condition": (
        RULES,
        within(RULE.format(0, 'skip = ["a"]') + "when.backend = [", '"cpu",', "]"),
        3000,
    ),
    "quotes in rules": (RULES, within("\xa0", "\"\"\"'''\\"), 5000),
    "blank lines before a mistake": (RULES, within("", " \n", "="), 20000),
    "GPUs": (
        partial(plan_with, "host"),
        within(json.dumps(HOST)[:-1] + ', "gpus": [', GPU, '{"vendor": "other"}]}'),
        300,
    ),
    "links": (HTML, numbered('<a href="a-#N-py3-none-any.whl">a</a>'), 1000),
    "open tags": (HTML, numbered("<a "), 3000),
    "open comments": (HTML, numbered("<!--a>"), 3000),
    "open quotes": (HTML, numbered("<a b='>"), 3000),
    "files in JSON": (
        JSON,
        within('{"files": [', '{"filename": "a-#N.tar.gz", "url": "a-#N.tar.gz"},', "{}]}"),
        1000,
    ),
    "RECORD": (lambda text: parse_record(text.encode(), "site"), numbered("a/#N.py,,1\n"), 10000),
    "the journal": (
        lambda text: read_moves(text.encode(), "here"),
        numbered('{"moves": [["a#N", "b"]]}\n'),
        5000,
    ),
    "one word of output": (read_failure, within("https://h/?", "key"), 3000),
    "one line of output": (read_failure, numbered("a#N depends on b#N /dev/kfd denied "), 300),
    "addresses in output": (read_failure, numbered("x://a:b "), 3000),
}


def seconds(read: Callable[[str], object], text: str) -> float:
    """Returns the processor time of one reading."""
    start = time.process_time()
    read(text)
    return time.process_time() - start


def main() -> int:
    """Prints a row for each input."""
    ratios = []
    for name in sys.argv[1:] or CASES:
        read, text, size = CASES[name]
        start_up = min(seconds(read, text(1)), seconds(read, text(2)))
        small = seconds(read, text(size)) - start_up
        large = seconds(read, text(10 * size)) - start_up
        ratios.append(large / max(small, RESOLUTION))
        print(f"{name:30} {small:7.3f} s {large:7.3f} s {ratios[-1]:6.1f}", flush=True)
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        status = main()
        os.chdir(Path.home())
    sys.exit(status)
