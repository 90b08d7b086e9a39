import pytest

from llamascope.main import main


@pytest.fixture
def llamascope(capsys, monkeypatch):
    """Runs a command that must succeed, and gives its standard output."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["llamascope", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert not ending.value.code, err
        return out

    return run
