"""The editor's changes to whole lines. `step` is the number of spaces in one level of indentation."""

from collections.abc import Sequence


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip())


def indented(lines: Sequence[str], step: int) -> list[str]:
    return [" " * step + line if line.strip() else line for line in lines]


def unindented(lines: Sequence[str], step: int) -> list[str]:
    return [line[1 if line.startswith("\t") else min(step, _margin(line)) :] for line in lines]


def toggled(lines: Sequence[str], mark: str) -> list[str]:
    """Uncomment the lines if all are comments. Otherwise comment them all, with the marks in one column."""
    written = [line for line in lines if line.strip()]
    if all(line.lstrip().startswith(mark) for line in written):
        parts = (line.partition(mark) for line in lines)
        return [before + after.removeprefix(" ") for before, _, after in parts]
    at = min(map(_margin, written))
    return [f"{line[:at]}{mark} {line[at:]}" if line.strip() else line for line in lines]


def indent_after(line: str, opener: str, step: int) -> str:
    """The indentation of the line that follows: one level more if `line` opens a block."""
    opens = line.rstrip().endswith(opener) and not line.lstrip().startswith(("#", "//"))
    return line[: _margin(line)] + " " * step * opens
