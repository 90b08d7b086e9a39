import sys

from llamascope.core.worker import hosts


def test_windows_is_not_told_to_run_ssh_copy_id(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        said = str(hosts.unreachable("box", "Permission denied"))
    assert "ssh-copy-id" not in said and "authorized_keys" in said
