import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "torchabstract"
BASE = {"budget", "__version__", "errors", "optional", "text", "files", "arguments", "network", "question"}
BASE |= {"activations", "lanes", "messages", "precision", "reading", "rewrites", "sparse"}
ORDER = "domain capture search passes export solvers testers report analysis auditing reduction training cli"
FOLDERS = ORDER.split()


def imported_in(path, level):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == level:
            yield from [node.module.split(".")[0]] if node.module else [name.name for name in node.names]


def imported_by(folder):
    return [name for path in (PACKAGE / folder).glob("*.py") for name in imported_in(path, level=2)]


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_run_one_way(folder):
    assert set(imported_by(folder)) <= BASE | set(FOLDERS[: FOLDERS.index(folder)])


def test_the_engine_needs_only_domains():
    assert set(imported_by("search")) <= BASE - {"files", "text"} | {"domain"}


@pytest.mark.parametrize("folder", ["domain", "report", "auditing"])
def test_a_folder_has_no_cycles(folder):
    """Not even among the imports that are only for types."""
    needs = {path.stem: set(imported_in(path, level=1)) for path in (PACKAGE / folder).glob("*.py")}
    assert set(TopologicalSorter(needs).static_order()) == set(needs)
