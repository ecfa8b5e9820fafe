import pytest

import luminal as lm


def test_a_file_that_is_no_model_gets_the_kinds_that_are(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("This file holds no model.")
    with pytest.raises(lm.FormatError, match=r"notes.txt.* Give a \.lmg, \.gguf"):
        lm.load(notes)


def test_an_address_without_its_scheme_is_blamed_before_the_missing_key():
    with pytest.raises(lm.LuminalError, match="write it as https://"):
        lm.Client("127.0.0.1:8443")
