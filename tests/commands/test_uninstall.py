"""`uninstall` deletes a venv and its share of what is shared, and nothing of the user's."""

from support import wheels
from support.pythons import fetched, offer
from support.world import damage, linux_only


def test_only_what_this_venv_alone_uses_is_listed_and_deleted(world):
    world.serve()
    wheels.wheel(world.general, "shared")
    wheels.wheel(world.general, "only-here", "7.7")
    other = ["--venv", world.root / "other"]
    world.run("--no-torch", "-r", world.write("other.txt", "shared"), *other)
    both = ["--no-torch", "-r", world.write("both.txt", "shared\nonly-here")]
    world.run(*both)
    world.by_hand("install", wheels.wheel(world.links, "by-hand"))
    world.write("env/outputs/adapter.bin", "a week of training")
    edited = world.site / "shared/__init__.py"
    damage(edited, b"MY_PATCH = 1\n")

    before = world.tree(ours=True)
    listed = world.run("uninstall")["items"]
    assert [item["path"] for item in listed] == [str(world.venv), str(world.cache)]
    assert world.tree(ours=True) == before

    assert "outputs/adapter.bin" in world.run("uninstall", "--yes")["text"]
    assert set(world.tree()) == {"outputs/adapter.bin", edited.relative_to(world.venv).as_posix()}
    assert not world.holds("VERSION = '7.7'\n")
    next((world.root / "other").rglob("shared/__init__.py")).unlink()
    world.run("--offline", *other)
    assert world.run(*both).packages["only-here"] == "7.7"


def test_nothing_is_left_of_a_plain_venv_and_a_foreign_one_is_refused(installed):
    installed.run("uninstall", "--yes")
    assert not installed.venv.exists()
    installed.make_venv()
    assert "not a venv that this installer" in installed.run("uninstall", "--yes", exit=2).error
    assert installed.python.exists()


@linux_only
def test_a_fetched_python_goes_with_its_last_venv(world, other_archive):
    offer(world, other_archive)
    version = other_archive.short
    for name in ("env", "other"):
        world.run(
            "--no-torch", "--no-default-stack", "--python", version, "--venv", world.root / name
        )
    [home] = fetched(world)
    world.run("uninstall", "--yes")
    assert home.is_dir()
    assert str(home) in world.run("uninstall", "--yes", "--venv", world.root / "other")["text"]
    assert not home.exists()
