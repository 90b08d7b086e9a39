import pytest

from llamascope.core.backend.code import Symbol
from llamascope.core.backend.symbols import MissingSymbol, excerpt
from llamascope.core.system import paths

PYTHON = """\
def other():
    def dot(): ...


class Row:
    # Its remark.
    @staticmethod
    def dot(a, b):
        return a @ b
"""
CUDA = """\
// dot(a, b) { in a comment
#define TWICE(x) \\
  dot(x, x) {}

float dot(float a);

// Its remark.
template <int N>
KERNEL __launch_bounds__(N) dot(float (&a)[N],
                                float b) {
  asm("{ unbalanced");
  if (dot(b)) { return; }
}

struct alignas(16) Row {
  INLINE float dot() const { return 1; }
  INLINE float dot(int a) const { return 2; }
};
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "PACKAGE", tmp_path)
    for name, text in (("python/deep/rows.py", PYTHON), ("cuda/rows.cuh", CUDA)):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_python_method_is_found_anywhere_in_its_folder_with_its_comment_and_decorator(package):
    found = excerpt(Symbol("python", "Row.dot"))
    assert (found.path, found.kind) == ("python/deep/rows.py", "py")
    assert found.text == "# Its remark.\n@staticmethod\ndef dot(a, b):\n    return a @ b"


@pytest.mark.parametrize(("name", "first", "last"), [("dot", 7, 13), ("TWICE", 1, 3), ("Row", 15, 18)])
def test_cuda_definitions_are_told_from_calls_declarations_comments_and_strings(package, name, first, last):
    assert excerpt(Symbol("cuda", name)).text.split("\n") == CUDA.split("\n")[first - 1 : last]


def test_every_overload_is_shown(package):
    text = excerpt(Symbol("cuda/rows.cuh", "Row.dot")).text
    assert text == "INLINE float dot() const { return 1; }\n\nINLINE float dot(int a) const { return 2; }"


@pytest.mark.parametrize(
    ("place", "name"), [("python", "dot"), ("cuda", "Column.dot"), ("gone.py", "dot"), (".", "Row")]
)
def test_a_name_that_is_gone_or_in_two_files_is_refused(package, place, name):
    with pytest.raises(MissingSymbol, match=name):
        excerpt(Symbol(place, name))
