import tomllib

import pytest

from llamascope.core.system import paths


def test_the_version_is_the_package_s(cli):
    project = tomllib.loads((paths.PACKAGE / "pyproject.toml").read_text("utf-8"))["project"]
    assert cli.output("--version") == f"llamascope {project['version']}\n"


@pytest.mark.parametrize(("typed", "meant"), [("genrate", "generate"), ("run", "runs"), ("Bench", "bench")])
def test_a_mistyped_command_gets_a_suggestion(cli, typed, meant):
    assert f"Did you mean `{meant}`?" in cli.refusal(typed, "shape:15M", "-n", 3)


@pytest.mark.parametrize("model", ["genrate", "gen/erate", "shape:15M", "SmolLM2-135M-Instruct"])
def test_a_model_opens_the_window_even_if_it_is_named_like_a_command(cli, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "genrate").mkdir()
    opened = []
    monkeypatch.setattr("llamascope.gui.app.run_window", lambda _, reference: opened.append(reference) or 0)
    cli.output(model)
    assert opened == [model]
