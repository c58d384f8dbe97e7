"""Where the optional corpus of real networks lies. Tests that need it skip without it."""

from pathlib import Path

import pytest

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
NAMES = sorted(path.stem for path in CORPUS.glob("*.onnx"))
needs_corpus = pytest.mark.skipif(not NAMES, reason="no corpus beside the checkout")
EVERYDAY = CORPUS.with_name("everyday")
needs_everyday = pytest.mark.skipif(not EVERYDAY.is_dir(), reason="no everyday networks beside the checkout")
