"""A failure is put down to its first error, and gets only the advice that mends it."""

import pytest

from studio_installer.model.evidence import Step, StepFailure
from studio_installer.model.host import Host
from studio_installer.tables.causes import cause_of, recognise
from support.wheels import offer

STEP = Step("import", "importing tuner", "tuner", "tuner")
HOST = Host("linux", "x86_64", "3.12")
CANNOT_OPEN = "cannot open shared object file: No such file or directory"
CODEC = "Could not load libtorchcodec.\nFFmpeg version 8: libavutil.so.60: " + CANNOT_OPEN


def cause_id(tables, *errors, **fields):
    failure = StepFailure(STEP, errors[-1], earlier_errors=errors[:-1], **fields)
    cause = cause_of(failure, HOST, tables)
    return cause and cause.id


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("ModuleNotFoundError: No module named 'tkinter'", "tk"),
        ("ModuleNotFoundError: No module named '_tkinter'", "tk"),
        (f"ImportError: libtk8.6.so: {CANNOT_OPEN}", "tk"),
        ("OSError: PortAudio library not found", "portaudio"),
        ("ImportError: /lib64/libc.so.6: version `GLIBC_2.32' not found", "glibc"),
        ("ImportError: libstdc++.so.6: version `GLIBCXX_3.4.29' not found", "cxx-library"),
        (f"RuntimeError: {CODEC}", "ffmpeg-libraries"),
        (f"RuntimeError: {CODEC}\nFFmpeg version 6: libnppicc.so.12: {CANNOT_OPEN}", "gpu-library"),
        ("OSError: Library not loaded: @rpath/libavutil.59.dylib", "ffmpeg-libraries"),
        ("ImportError: ops.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "other-torch"),
        (f"OSError: libsox.so: {CANNOT_OPEN}", "system-library"),
        (f"OSError: libobscure.so.3: {CANNOT_OPEN}", "shared-library"),
        ("ImportError: DLL load failed while importing _ops", "shared-library-elsewhere"),
        ("ModuleNotFoundError: No module named '_ssl'", "python-ssl"),
        ("RuntimeError: Failed to find C compiler. Please specify via CC", "c-compiler"),
        ("Python crashed with signal SIGILL", "instruction-set"),
        ("NotImplementedError: Unsloth cannot find any torch accelerator?", "needs-gpu"),
        ("TypeError: Accelerator.__init__() got an unexpected keyword argument", None),
        ("ImportError: cannot import name 'is_gpu_available'", None),
        ("ModuleNotFoundError: No module named 'helper.gpu'", None),
        ("AttributeError: module 'cv2' has no attribute 'gpu'", None),
        ("FileNotFoundError: No such file or directory: '/scratch/gpu/config.json'", None),
        ("PackageNotFoundError: No package metadata was found for gpu-utils", None),
    ],
)
def test_an_error_is_known_by_its_text(tables, error, cause):
    assert cause_id(tables, error) == cause


@pytest.mark.parametrize(
    "output",
    [
        "error: [Errno 2] No such file or directory: 'gcc'",
        "error: command 'x86_64-linux-gnu-gcc' failed: No such file or directory",
        "/bin/sh: 1: c++: not found",
        "No CMAKE_CXX_COMPILER could be found.",
    ],
)
def test_a_build_that_lacks_a_compiler_is_known(tables, output):
    assert recognise(output, tables).id == "c-compiler"


def test_the_first_error_of_a_chain_decides(tables):
    errors = ["OSError: PortAudio library not found", "ImportError: No module named '_lzma'"]
    assert cause_id(tables, *errors) == "portaudio"
    assert cause_id(tables, *errors[::-1]) == "python-module"


def test_a_warning_that_was_printed_on_the_way_is_no_cause(tables):
    noise = f"Could not load libcudart.so.12: {CANNOT_OPEN}\nNo GPU was found."
    assert cause_id(tables, "ValueError: the loss is nan", trace=noise) is None
    assert cause_id(tables, "ImportError: cannot import name 'fetch'", trace=CODEC) is None


def test_words_about_a_gpu_are_no_cause_beside_one(tables):
    assert cause_id(tables, "RuntimeError: This needs a newer GPU", on_gpu=True) is None


def refusal(world, code, *options):
    offer(world.links, "tuner", {"1.0": code})
    return world.run(*world.asking("tuner"), "--no-torch", *options, exit=7)["error"]


def test_the_first_error_is_shown_though_a_fallback_fails_last(world):
    code = (
        "try:\n    raise OSError('PortAudio library not found')\nexcept OSError:\n    import other"
    )
    error = refusal(world, code)
    assert "OSError: PortAudio" in error["message"] and "libportaudio2" in error["fix"]
    assert "which led to ModuleNotFoundError: No module named 'other'" in error["message"]


def test_a_library_is_named_in_its_fix(world):
    error = refusal(world, f"raise OSError('libobscure.so.3: {CANNOT_OPEN}')")
    assert "apt-file search libobscure.so.3" in error["fix"]


@pytest.mark.parametrize(
    ("module", "fix"), [("cv2", "--add 'opencv-python-headless'"), ("obscure", "the one that does")]
)
def test_a_package_is_advised_for_a_missing_module_only_if_it_is_known(world, module, fix):
    assert fix in refusal(world, f"import {module}")["fix"]


def test_an_error_names_the_lines_that_led_to_it(world):
    offer(world.links, "sheets", {"1.0": "1 / 0"})
    offer(world.links, "notes", {"1.0": "import sheets"}, requires=["sheets"])
    limits = world.write("limits.txt", "sheets<2")
    error = refusal(world, "", "--add", "notes", "-c", limits)
    assert "notes: from --add" in error["message"]
    assert f"sheets<2: from {limits}" in error["message"] and "tuner" not in error["message"]
    assert "If you do not need sheets<2" in error["fix"]
