"""Execute the example notebooks with this interpreter, leaving their files unchanged.

    ORDCHECK_QUICK=1 python examples/run_notebooks.py [notebook ...] [--output folder]

Without ORDCHECK_QUICK they run at full size. The first cell that raises ends the run.
"""

import argparse
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient


def execute(path: Path) -> nbformat.NotebookNode:
    """Return an executed copy of a notebook."""
    # With no folders to search, "python3" is this interpreter and never a kernel installed by name.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(nbformat.read(path, as_version=4), km=kernel, timeout=1800)
    return client.execute(cwd=str(path.parent), cleanup_kc=True)


def main() -> None:
    """Run the notebooks named on the command line, or all those beside this script."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path)
    parser.add_argument("--output", type=Path, help="a folder for the executed copies")
    arguments = parser.parse_args()

    for path in arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        start = time.perf_counter()
        notebook = execute(path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
        if arguments.output:
            arguments.output.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, arguments.output / path.name)


if __name__ == "__main__":
    main()
