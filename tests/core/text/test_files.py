import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from llamascope.core.system.errors import UserError
from llamascope.core.text.files import decode, read_text

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@settings(deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1))
@example("é")
@example("Ã©")
@example("+/v8 a+b-c")
@example('<?xml version="1.0" encoding="koi8-r"?> # coding: latin-1 模型')
@example("\x1b[1m|█▏  | ±0.5 µs")
def test_unicode_text_is_read_as_written(text):
    for data in [text.encode(), *(f"\ufeff{text}".encode(encoding) for encoding in UNICODE)]:
        assert decode(data, "a.txt") == decode(data, "a.txt", unicode_only=True) == text


@pytest.mark.parametrize(
    "text", ["é", "café", "12.5 ± 0.3", "// 5 µs, naïve\nint a;", "Señor’s “crème” – 5 €"]
)
def test_what_excel_and_notepad_save_on_western_windows_is_read_as_written(text):
    assert decode(text.encode("cp1252"), "a.txt") == text


@pytest.mark.parametrize("data", ["你好，世界".encode("gbk"), "▁the ▁é".encode()[:-1]])
def test_no_encoding_is_guessed_where_only_unicode_will_do(data):
    with pytest.raises(UserError, match=r"a\.txt is not UTF-8"):
        decode(data, "a.txt", unicode_only=True)


def test_line_ends_become_unix_ones():
    assert decode(b"a\r\nb\rc\n", "a.txt") == "a\nb\nc\n"


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize(
    "text", ["模型" * 400, "a🦙é模" * 200, "язык " * 200], ids=["han", "mixed", "cyrillic"]
)
def test_a_limit_never_splits_a_character(tmp_path, encoding, text):
    path = tmp_path / "long.txt"
    path.write_bytes(f"\ufeff{text}".encode(encoding))
    for limit in range(400, 440):
        start = read_text(path, limit)
        assert text.startswith(start)
        assert limit - 20 <= len(start.encode(encoding)) <= limit
