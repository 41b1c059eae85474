"""What importing the package costs, and which way its modules depend on each other."""

import ast
import subprocess
import sys
from pathlib import Path

import ordcheck as oc

ROOT = Path(oc.__file__).parent
FOUNDATION = ["_typing", "_threads", "errors", "kernels", "model", "stats", "fit"]
FLOW = [
    *FOUNDATION,
    "readers",
    "prediction",
    "diagnostics",
    "checks",
    "plots",
    "document",
    "report",
    "__init__",
]


def imports():
    """Yield each module's stage, with each module that it imports."""
    for path in ROOT.rglob("*.py"):
        stage = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((stage, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path.name} has a relative import"
                yield from ((stage, f"{node.module}.{alias.name}") for alias in node.names)


def test_import_leaves_the_heavy_libraries_alone():
    code = "import sys, ordcheck; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "ordcheck" in loaded
    assert not {"pymc", "pytensor", "bambi", "matplotlib.pyplot", "distributed"} & set(loaded)


def test_no_stage_imports_a_later_one():
    edges = {(stage, name.split(".")[1]) for stage, name in imports() if name[:9] == "ordcheck."}
    assert {(a, b) for a, b in edges if FLOW.index(a) < FLOW.index(b)} == set()
    assert ("prediction", "readers") not in edges


def test_only_the_readers_know_the_modelling_libraries():
    libraries = {"pymc", "pytensor", "bambi"}
    assert {stage for stage, name in imports() if name.split(".")[0] in libraries} == {"readers"}


def test_public_names_are_documented():
    assert [name for name in oc.__all__ if not getattr(oc, name).__doc__] == []
