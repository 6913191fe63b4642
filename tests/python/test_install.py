"""Installing spatefs as users do, and running the example with what was installed."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import BUILD, ROOT

pytestmark = pytest.mark.timeout(1200)  # With nothing in ccache, each compiles the client.


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] += f":{BUILD}"
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture
def python(scratch):
    """That of a new environment, which borrows torch and the build tools from this one."""
    run(sys.executable, "-m", "venv", "--without-pip", scratch / "venv")
    (packages,) = scratch.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return scratch / "venv/bin/python"


def check_installation(python, scratch, folder):
    code = "import fsspec, spatefs; fsspec.filesystem('spate').ls('/'); print(*spatefs.__path__)"
    package = Path(run(python, "-c", code, cwd=scratch).strip())
    assert package.is_relative_to(scratch / "venv")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    example = shutil.copy(ROOT / "examples/train.py", scratch)
    output = run(python, example, folder.url, "--steps", "4", "--workers", "0", cwd=scratch)
    assert output.splitlines()[-1].startswith("final weights: ")
    return package


def test_the_wheel_is_self_contained_and_runs_the_example(python, scratch, folder):
    run(ROOT / "scripts/wheel", scratch / "dist")
    (wheel,) = (scratch / "dist").iterdir()
    assert "manylinux" in wheel.name
    run(python, "-m", "pip", "install", "--no-index", wheel)
    (extension,) = check_installation(python, scratch, folder).glob("*.so")
    libraries = [line for line in run("ldd", extension).splitlines() if "=>" in line]
    outside = {line.split()[0].split(".")[0] for line in libraries if "spatefs.libs" not in line}
    assert outside <= {"libc", "libgcc_s", "libm", "libstdc++"}


def test_a_git_url_installs_and_runs_the_example(python, scratch, folder):
    # A repository of its own, so that changes not yet committed are tested too.
    repository = scratch / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns("build", "dist", ".*"))
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]):
        run(*git, *words)
    offline = ["--no-index", "--no-build-isolation", "--check-build-dependencies"]
    run(python, "-m", "pip", "install", *offline, f"git+{repository.as_uri()}")
    check_installation(python, scratch, folder)


def test_a_build_for_pip_names_the_missing_packages_and_needs_no_others(scratch):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("spdlog", "CLI11", "GTest")]
    command = ["cmake", "-S", ROOT, "-B", scratch / "build", "-DSKBUILD=2", *hidden]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "apt-get install libspdlog-dev\n" in done.stderr
