import gzip

import pytest
import scipy.sparse

from llamascope.core.lab.matrix_market import read_matrix_market

PLAIN = "%%MatrixMarket matrix coordinate real general\n% By hand.\n2 3 2\n1 1 0.75\n2 3 -150\n"


def read(tmp_path, content, name="m.mtx"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return scipy.sparse.coo_array(read_matrix_market(tmp_path / name)).toarray().tolist()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("-150", "-1.5D+02").replace("0.75", "+7.5d-1"),
        PLAIN.replace("0.75", ".75").replace("-150", "-150."),
        PLAIN.rstrip() + " ",
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", " \N{NO-BREAK SPACE}"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \n\n  "),
        PLAIN.replace("0.75", "0.75 % checked\n% The second row"),
        "\n" + PLAIN.upper(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("hand", "Noël").encode("cp1252"),
        "%%MatrixMarket matrix array real general\n2 3\n0.75\n0\n0\n0\n0\n-1.5D2 ",
    ],
)
def test_a_matrix_is_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [[0.75, 0, 0], [0, 0, -150]]


def test_a_compressed_matrix_is_read_alike(tmp_path):
    packed = gzip.compress(PLAIN.replace("-150", "-1.5D+02").encode("utf-8-sig"))
    assert read(tmp_path, packed, "m.mtx.GZ") == [[0.75, 0, 0], [0, 0, -150]]


@pytest.mark.parametrize(
    ("rest", "whole"),
    [
        ("coordinate pattern symmetric\n2 2 1\n1 2", [[0, 1], [1, 0]]),
        ("coordinate integer skew-symmetric\n2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("array real symmetric\n2 2\n1\n2\n3", [[1, 2], [2, 3]]),
        ("array real skew-symmetric\n2 2\n3", [[0, -3], [3, 0]]),
    ],
)
def test_one_triangle_is_mirrored(tmp_path, rest, whole):
    assert read(tmp_path, f"%%MatrixMarket matrix {rest}") == whole


@pytest.mark.parametrize(
    "value", ["0,75", "1,500.5", "1 500", "3/4", "1.5+02", "1.5e", "0x10", "−1", "1_0", ""]
)
def test_a_value_that_would_be_read_in_part_is_refused_at_its_line(tmp_path, value):
    with pytest.raises(ValueError, match="line 4 is '1 1"):
        read(tmp_path, PLAIN.replace("0.75", value))


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("coordinate integer general\n2 2 1\n1 1 1.5", "line 3 .* whole number"),
        ("coordinate pattern general\n2 2 1\n1 1 7", "line 3 .* no value"),
        ("coordinate real general\n2 2 1\n1 1.5", "line 3"),
        ("coordinate real general\n1,000 2 1\n1 1 1", "line 2 .* digits only"),
        ("coordinate real general\n2 2 2\n1 1 1", "Truncated"),
        ("coordinate real symmetric\n2 2 2\n1 2 5\n2 1 5", "both entry 2 1 and entry 1 2"),
        ("array real general\n2 2\n1 2\n3 4", "line 3"),
        ("array real symmetric\n2 2\n1\n2", "has 3 values, and it has 2"),
        ("array real symmetric\n3 1\n1\n2\n3", "not square"),
        ("array real general\n% and no more", "ends before"),
    ],
)
def test_a_file_that_contradicts_its_header_is_refused(tmp_path, rest, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, f"%%MatrixMarket matrix {rest}")
