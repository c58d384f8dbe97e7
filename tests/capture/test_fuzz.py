from tests.capture.fuzz import attempt, originals


def test_damaged_files_load_or_raise_our_error(tmp_path):
    files = originals()
    assert {attempt(seed, files, tmp_path) for seed in range(300)} == {"loaded", "refused"}
