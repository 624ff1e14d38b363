"""A start-up hook is named once, and before it runs."""

from support import wheels

SETUPTOOLS = (
    "import os; var = 'SETUPTOOLS_USE_DISTUTILS'; enabled = os.environ.get(var, 'local') == "
    "'local'; enabled and __import__('_distutils_hack').add_shim(); \n"
)


def hooks(run):
    return {(hook["package"], hook["file"].rpartition("/")[2]) for hook in run["hooks"]}


def test_a_new_hook_is_named_once_and_listed_always(world):
    wheels.wheel(world.links, "tracer", files={"tracer.py": "", "tracer.pth": "import sys\n"})
    wheels.wheel(world.links, "plain", files={"plain.py": "", "plain.pth": "# import x\ndata\n"})
    tools = {"tools.py": "", "_distutils_hack.py": "def add_shim(): pass", "tools.pth": SETUPTOOLS}
    wheels.wheel(world.links, "tools", files=tools)
    rules = world.rules('[[rule]]\nid = "mine"\nreason = "Why."\nenv = { MINE = "1" }')
    run = world.run(*world.asking("tracer", "plain", "tools"), "--no-torch", *rules)
    [warning] = run.said("warning").splitlines()
    assert warning.startswith("tracer has added") and "tracer.pth" in warning
    assert hooks(run) == {("tracer", "tracer.pth"), ("tools", "tools.pth")}
    assert hooks(world.run()) == hooks(run) and "tracer.pth" in world.run("report")["text"]

    (world.site / "tracer.pth").unlink()
    assert not world.run().said("warning")
    tools["tools.pth"] += "import json\n"
    wheels.wheel(world.links, "tools", "2.0", files=tools)
    assert "tools.pth" in world.run("--upgrade").said("warning")


def copying_the_output(world):
    """Returns a hook's code that keeps what had been said when it first ran."""
    said, copy = str(world.root / "said"), str(world.root / "copy")
    return f"import os, shutil; os.path.exists({copy!r}) or shutil.copy({said!r}, {copy!r})\n"


def said_before_the_hook_ran(world, *arguments):
    with open(world.root / "said", "w") as output:
        world.start(*arguments, "--json", stdout=output).communicate()
    return (world.root / "copy").read_text()


def test_a_packages_hook_is_named_before_it_runs(world):
    files = {"tracer.py": "", "sitecustomize.py": copying_the_output(world)}
    wheels.wheel(world.links, "tracer", files=files)
    assert "tracer has added" in said_before_the_hook_ran(
        world, *world.asking("tracer"), "--no-torch"
    )


def test_a_hook_from_elsewhere_is_named_before_check_runs_it(installed):
    (installed.site / "cook.pth").write_text(copying_the_output(installed))
    assert "cook.pth" in said_before_the_hook_ran(installed, "check")
    assert hooks(installed.run()) == {(None, "cook.pth")}
    assert not installed.run().said("warning")


def test_a_package_cannot_hide_a_hook_under_the_name_of_ours(world):
    wheels.wheel(world.links, "tracer", files={"tracer.py": "", "_virtualenv.pth": "import sys\n"})
    [hook] = world.run(*world.asking("tracer"), "--no-torch")["hooks"]
    assert hook["package"] == "tracer"
    world.run(*world.rules('known_hooks = ["import x; x.go("]'), exit=2)
