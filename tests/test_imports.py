import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "torchabstract"
BASE = {"budget", "__version__", "errors", "optional", "text", "files", "arguments", "network", "question"}
BASE |= {"activations", "lanes", "messages", "precision", "reading", "rewrites"}
ORDER = "domain capture search passes export solvers testers report analysis auditing reduction training cli"
FOLDERS = ORDER.split()


def imported_by(folder):
    for path in (PACKAGE / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                yield from [node.module.split(".")[0]] if node.module else [name.name for name in node.names]


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_run_one_way(folder):
    assert set(imported_by(folder)) <= BASE | set(FOLDERS[: FOLDERS.index(folder)])


def test_the_engine_needs_only_domains():
    assert set(imported_by("search")) <= BASE - {"files", "text"} | {"domain"}
