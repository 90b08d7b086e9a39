"""Runs the command line inside the test's process."""

import json

import pytest

from llamascope.main import main


@pytest.fixture
def cli(capsys, monkeypatch):
    class Cli:
        def run(self, *arguments):
            monkeypatch.setattr("sys.argv", ["llamascope", *map(str, arguments)])
            with pytest.raises(SystemExit) as ending:
                main()
            return ending.value.code, *capsys.readouterr()

        def output(self, *arguments):
            code, out, err = self.run(*arguments)
            assert code == 0, err
            return out

        def json(self, *arguments):
            return json.loads(self.output(*arguments))

        def refusal(self, *arguments):
            code, out, err = self.run(*arguments)
            assert (code, out) == (2, "")
            assert "Traceback" not in err
            return err

    return Cli()
