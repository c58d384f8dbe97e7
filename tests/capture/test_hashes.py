"""Certificates store model hashes. Those in hashes_v1.json were made by the first release."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.capture.hashed import CURVED, DOMAIN, PIECEWISE_LINEAR, filled
from torchabstract.capture import fingerprint, steps, tape


def stored(name):
    return json.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("models", "file"), [(PIECEWISE_LINEAR, "hashes_v1.json"), (CURVED, "hashes_curved.json")]
)
def test_hashes_stay(models, file):
    assert {name: fingerprint(filled(build), DOMAIN) for name, build in models.items()} == stored(file)


def test_a_new_field_of_a_step_changes_no_hash(monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Annotated(steps.Kinks):
        note: str = "new"

    monkeypatch.setattr(tape, "Kinks", Annotated)
    assert fingerprint(filled(PIECEWISE_LINEAR["relu"]), DOMAIN) == stored("hashes_v1.json")["relu"]
