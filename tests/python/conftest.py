import shutil
import subprocess
from pathlib import Path

import pytest

import tilewright as tw


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    """Each test has a tuning database of its own."""
    path = tmp_path / "tuning.db"
    monkeypatch.setenv("TILEWRIGHT_DB", str(path))
    return path


@pytest.fixture(params=["cpu", "interp"])
def target(request):
    return request.param


@pytest.fixture(scope="session")
def command_path():
    """The command that was built, or else installed, with the package under test."""
    built = Path(tw._native.__file__).parents[2] / "bin/tilewright"
    path = built if built.is_file() else shutil.which("tilewright")
    assert path is not None
    return str(path)


@pytest.fixture
def command(command_path, tmp_path, monkeypatch):
    """Runs `tilewright` in a scratch folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = subprocess.run(
            [command_path, *map(str, arguments)], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        return done

    return run
