import json

import pytest

import torchabstract as ta
from tests.auditing.models import check
from tests.corpus import EVERYDAY, needs_everyday

REFERENCE = EVERYDAY / "reference.json"
CASES = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else {}


@needs_everyday
@pytest.mark.parametrize("name", CASES)
def test_real_rows_of_trained_networks(name):
    model, domain = ta.load(EVERYDAY / f"{name}.onnx"), ta.Domain.load(EVERYDAY / f"{name}.domain.json")
    rows, decided = domain.encode(EVERYDAY / f"{name}.test.csv")[:4], CASES[name]["task"] == "logit"
    inputs = [CASES[name]["input"]]
    audit = ta.audit(
        model, domain, rows, inputs, 0.01, decision=0 if decided else None, rtol=0.5, timeout=None
    )
    check(audit, model, 0.01, (lambda y: y > 0) if decided else None)
    assert (audit.upper / audit.lower).median() <= 1.501
