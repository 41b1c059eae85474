"""Numba's cache never serves stale code, and is not needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ordcheck as oc

CALL = """
import numpy as np
from ordcheck.stats.recalibration import logistic_recalibration
below = np.array([[0.0, 1, 0, 1]])
print(logistic_recalibration(np.full((1, 4, 1), 0.25), below)[0].item())
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(oc.__file__).parent, tmp_path / "ordcheck", ignore=ignored)


def intercept(package, **variables):
    own = {name: x for name, x in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return float(subprocess.check_output([sys.executable, "-c", CALL], cwd=package.parent, env=own))


def test_a_changed_helper_is_compiled_again(package):
    assert intercept(package) == pytest.approx(1.0986, abs=1e-3)
    helpers = package / "kernels" / "links.py"
    helpers.write_text(helpers.read_text().replace("    return y\n", "    return 3 * y\n"))
    assert intercept(package) == pytest.approx(2 * 1.0986, abs=1e-3)


def test_no_writable_folder(package):
    """A file stands where each cache folder would go, which stops even a superuser."""
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__" / "home")
    assert intercept(package, HOME=blocked, XDG_CACHE_HOME=blocked) == pytest.approx(
        1.0986, abs=1e-3
    )
