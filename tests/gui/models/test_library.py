import contextlib

import pytest
from PySide6.QtCore import Qt

from llamascope.core.engine import events
from llamascope.core.system import figures
from llamascope.gui import theme
from llamascope.gui.models.library import COLUMNS
from support.checkpoints import write_gguf
from support.hub import Hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    (folder := tmp_path / "published").mkdir()
    write_gguf(folder / "tiny.gguf")
    with contextlib.closing(Hub()) as hub:
        hub.publish("someone/tiny", folder)
        yield hub


def browse(user):
    user.menu("Model library")
    user.wait(lambda: not user.window.opener.library.searching.running)
    return user.window.opener.library


def rows(library):
    model = library.table.model()
    texts = [[model.index(row, at).data() for at in range(len(COLUMNS))] for row in range(model.rowCount())]
    return {row[0]: dict(zip(COLUMNS, row, strict=True)) for row in texts}


def find(library, name):
    model = library.table.model()
    (index,) = model.match(model.index(0, 0), Qt.ItemDataRole.DisplayRole, name, -1)
    return index


def test_models_on_this_machine_are_listed_with_what_they_would_cost(user, stories, tmp_path):
    (folder := tmp_path / "home/.lmstudio/models/someone/tiny").mkdir(parents=True)
    write_gguf(folder / "tiny.gguf")
    (folder / "torn.gguf").write_bytes(b"GGUF")
    library = browse(user)
    assert [row["From"] for row in rows(library).values()].count("LM Studio") == 2
    assert rows(library)["stories15M"]["From"] == "To download"
    assert rows(library)["110M (random)"]["CPU limit"] == figures.DASH
    assert "not measured until" in library.limits.text()
    library.table.setCurrentIndex(find(library, "torn"))
    assert "torn.gguf" in library.details.text() and not library.confirm.isEnabled()

    user.open(stories)
    assert not library.isVisible()
    user.window.settings.best_gb_s = {"cpu": 43.8}
    listed = rows(browse(user))
    assert next(iter(listed.values()))["From"] == "Recent"
    assert listed["110M (random)"]["CPU limit"] == "100 tok/s"  # 109.5M weights of 4 bytes
    assert listed["stories260K"]["RAM"] == "fits"


def test_an_open_library_follows_the_colour_scheme(user, tmp_path):
    (folder := tmp_path / "home/.lmstudio/models/someone/tiny").mkdir(parents=True)
    (folder / "torn.gguf").write_bytes(b"GGUF")
    library = browse(user)
    for scheme, colours in (("dark", theme.DARK), ("light", theme.LIGHT)):
        user.window.use_scheme(scheme)
        assert find(library, "torn").data(Qt.ItemDataRole.ForegroundRole).name() == colours.trouble


def test_the_arrow_keys_carry_on_from_the_selected_row_after_a_refill(user):
    library = browse(user)
    library.table.setCurrentIndex(library.table.model().index(2, 0))
    user.qtbot.keyClicks(library.context, "512")
    user.qtbot.keyClick(library.table, Qt.Key.Key_Down)
    assert library.details.text().startswith(f"{library.listings[3].reference}\n")


def test_the_chosen_context_is_used(user):
    library = browse(user)
    library.context.setFocus()
    user.qtbot.keyClicks(library.context, "512")
    library.table.setCurrentIndex(find(library, "15M (random)"))
    assert "67.8 MB" in library.details.text()  # 60.8 MB, and 512 positions of 2 × 6 × 288 floats
    user.composer.length.setValue(1)
    user.until_ended(lambda: user.click(library.confirm))
    assert user.all(events.ModelOpened)[0].context == 512


def test_a_download_from_a_mirror_shows_progress_cancels_and_finishes(hub, user):
    library = browse(user)
    user.qtbot.keyClicks(library.mirror, "not an address\r")
    assert "not a web address" in library.details.text() and not user.window.settings.mirror
    library.mirror.clear()
    user.qtbot.keyClicks(library.mirror, f"{hub.url}\r")
    assert user.window.settings.mirror == hub.url
    user.qtbot.keyClicks(library.reference, "someone/tiny\r")
    user.wait(
        lambda: library.confirm.text() == "Download and open" and "tiny" in library.listings[0].reference
    )

    hub.stall_at = 5000
    user.click(library.confirm)
    user.wait(lambda: hub.stalled.is_set() and library.activity.bar.isVisible())
    user.click(library.activity.cancel)
    user.wait(lambda: not library.activity.bar.isVisible())
    assert user.window.model is None and not user.all(events.Problem)

    hub.stall_at = None
    hub.closing.set()
    user.composer.length.setValue(2)
    user.until_ended(lambda: user.click(library.confirm))
    assert user.window.model.source.endswith("tiny.gguf")
    assert any(one.fraction is not None and "Downloading" in one.message for one in user.all(events.Working))
