import sys

import pytest

from llamascope.core.system import pip


@pytest.mark.parametrize(
    ("system", "python", "start"),
    [
        ("win32", r"C:\Program Files\Python\python.exe", r'`& "C:\Program Files\Python\python.exe" -m pip'),
        ("win32", r"C:\work(2)\python.exe", r'`& "C:\work(2)\python.exe" -m pip'),
        ("win32", r"C:\work\.venv\Scripts\python.exe", r"`C:\work\.venv\Scripts\python.exe -m pip"),
        ("linux", "/my work/$1/python", "`'/my work/$1/python' -m pip"),
    ],
)
def test_a_pip_command_can_be_pasted_into_the_system_s_shell(monkeypatch, system, python, start):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(sys, "executable", python)
        command = pip.command("install numba")
    assert command.startswith(start)
