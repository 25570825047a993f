import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import symshape as ss

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("options", [["--wheel"], []], ids=["from a checkout", "from the sdist"])
def test_the_wheel_holds_every_module(tmp_path, options):
    for name in ("symshape", "ops"):
        caches = shutil.ignore_patterns("*.pyc")
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "build", *options, "--no-isolation", "--outdir", "dist"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    modules = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("symshape/**/*.py")}
    modules |= {
        f"symshape/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("ops/**/*.py")
    }
    modules |= {
        path.relative_to(ROOT).as_posix() for path in ROOT.glob("symshape/**/static/**/*.*")
    }
    packed = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert sorted(packed) == sorted({*modules, "symshape/__init__.pyi", "symshape/py.typed"})


def test_importing_loads_no_heavy_package():
    code = "import symshape, sys; print(*{'sympy', 'onnx', 'torch', 'z3', 'rich'} & {*sys.modules})"
    done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert done.stdout.strip() == ""


def test_every_public_name_has_a_docstring():
    public = [getattr(module, name) for module in (ss, ss.ops) for name in module.__all__]
    members = [
        (f"{cls.__name__}.{name}", getattr(cls, name))
        for cls in public
        if isinstance(cls, type) and not issubclass(cls, Exception)
        for name in dir(cls)
        if not name.startswith("_")
    ]
    callables = [(name, m) for name, m in members if callable(m) or isinstance(m, property)]
    assert [str(item) for item in public if not item.__doc__] == []
    assert [name for name, member in callables if not member.__doc__] == []
