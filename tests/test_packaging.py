"""lanewise as users install it: outside the checkout, on a machine with no tools."""

import json
import shutil
import site
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *step], check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, repository], check=True)
    [built] = folder.iterdir()
    return built


def test_the_wheel_is_pure_and_has_every_file(wheel, repository):
    assert wheel.name.endswith("-py3-none-any.whl")
    source = repository / "src"
    files = {str(path.relative_to(source)) for path in (source / "lanewise").rglob("*") if path.is_file()}
    assert "lanewise/py.typed" in files
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_with_no_compiler_and_no_qemu(request, repository, tmp_path, origin):
    # It borrows this environment's dependencies, but not its editable lanewise, which only `site` would add.
    venv.create(home := tmp_path / "venv", symlinks=True)
    [packages] = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    wanted = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{repository.as_uri()}"
    install = ["install", *OFFLINE, "--ignore-installed", "--no-compile", wanted]
    subprocess.run([home / "bin" / "python", *PIP[1:], *install], check=True)

    def run(*command):
        bare = {"PATH": str(home / "bin"), "HOME": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.check_output(command, env=bare, cwd=tmp_path, text=True)

    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run("lanewise", "--version") == f"lanewise {version}\n"
    assert run("python", "-c", "import lanewise; print(lanewise.__file__)").startswith(str(packages))
    if origin == "git":
        assert "The result agrees" in run("lanewise", "demo")
        return
    report = json.loads(run("lanewise", "demo", "--json"))
    assert report["disagreement"] is None
    assert report["instructions"][0] in report["explain"]
    assert "vpdpbusd" in report["other_chips"]["znver4"]
    assert "sdot" in report["other_chips"]["graviton2"]


def test_importing_loads_no_command_line_gpu_or_torch_code_and_calling_next_to_none():
    script = """if True:
        import sys, lanewise
        print(*sys.modules)
        import numpy
        lanewise.jit(lambda x: x + 1)(numpy.ones(3))
        print(*sys.modules)
    """
    imported, called = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    unwanted = {"cli", "typer", "rich", "cuda", "vulkan", "spirv", "torch", "exporter"}
    assert [name for name in imported.split() if unwanted & set(name.split("."))] == []
    # A call tells a tensor on a GPU from one that isn't, and loads the whole instruction table.
    harmless = {"lanewise.runtime.cuda", "lanewise.runtime.cuda.arrays", "lanewise.isa.spirv"}
    assert {name for name in called.split() if unwanted & set(name.split("."))} <= harmless
    assert "lanewise.runtime.call.entry" not in called.split()  # which the second call needs
