import shutil

import pytest
from PySide6.QtWidgets import QMessageBox

from llamascope.core.engine import events
from llamascope.core.results.store import Store
from llamascope.gui.bridge import Measuring
from support.data import data_file


@pytest.fixture
def page(user, stories):
    user.open(stories)
    user.window.turn_to(user.window.quality)
    return user.window.quality


def test_files_and_precisions_are_scored_on_the_users_text_and_exported(user, page, stories, tmp_path):
    (text := tmp_path / "mine.txt").write_text("Tom and Lily went to the park.\r\n" * 4, "utf-16")
    user.will_pick(text)
    user.click(page.choose_text)
    user.will_pick(shutil.copy(stories, tmp_path / "copy.bin"))
    shutil.copy(data_file("tok512.bin"), tmp_path)
    user.click(page.add_other)
    user.click(page.precisions["q8_0"])
    user.click(page.measure)
    user.wait(lambda: Measuring(None) in user.heard and not any(chart.stale for chart in page.charts))
    assert not user.all(events.Problem)
    assert page.table.model().rowCount() == 4 and all(chart.plot.isVisible() for chart in page.charts)

    rows = user.exported_rows(tmp_path / "quality.csv")
    value = {(row["model"], row["precision"], row["metric"]): float(row["value"]) for row in rows}
    assert value["copy", "f32", "kl"] < 1e-6 < value["copy", "q4_0", "kl"]
    assert value["stories260K", "f32", "top1_agreement"] == 1
    assert value["copy", "f32", "tokens"] < 100  # the bundled text is far longer


def test_a_text_that_is_not_text_is_refused(user, page, stories):
    user.will_pick(stories)
    user.click(page.choose_text)
    user.click(page.measure)
    assert "stories260K.bin holds zero bytes, so it is not plain text" in user.problem()
    assert not user.all(Measuring)


def test_results_survive_a_restart_until_they_are_deleted(user, page, launch, stories, monkeypatch):
    page.tokens.setCurrentIndex(0)
    user.click(page.measure)
    user.wait(page.runs.isVisible)
    measured = list(page.results)
    user.window.close()

    again = launch()
    again.open(stories)
    again.window.turn_to(page := again.window.quality)
    again.wait(lambda: page.results == measured and len(measured) == 3)
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    again.click(page.delete)
    again.wait(lambda: not page.results)
    assert Store().document_runs("quality") == [] and not page.runs.isVisible()
