"""Text files as editors save them."""

import pytest

from trt_infer_ros.settings.documents import read_text


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_gives_the_same_text(tmp_path, encoding, mark):
    (tmp_path / "a").write_bytes(f"{mark}café\r\n{mark}猫\r\x1a".encode(encoding))
    assert read_text(tmp_path / "a") == "café\n猫\n"


@pytest.mark.parametrize("content", ["a\ncafé".encode("cp1252"), b"cat\n\0\0"])
def test_other_bytes_are_refused_with_their_line(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match="not UTF-8 text at line 2"):
        read_text(tmp_path / "a")
