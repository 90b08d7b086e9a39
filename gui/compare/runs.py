"""The run history: filter it, pick runs to overlay, name them and delete them."""

from collections.abc import Collection
from operator import attrgetter

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QApplication, QInputDialog, QLineEdit, QMessageBox, QWidget

from ...core.results.store import RUN_COLUMNS, Run
from ..bridge import Bridge
from ..language import tr
from ..widgets.basics import button, holding, row
from ..widgets.table import Columns, Table

_COLUMNS = Columns(RUN_COLUMNS, Run.cells, {"id": attrgetter("id"), "results": attrgetter("n_results")})


class RunList(Table):
    """`tools` is a row of controls, which the page places."""

    chosen = Signal()  # `runs` has changed
    profile_asked = Signal(int)

    def __init__(self, bridge: Bridge) -> None:
        super().__init__(_COLUMNS, attrgetter("id"))
        self._bridge, self._all = bridge, list[Run]()
        self.runs: list[Run] = []  # the chosen runs, earliest first; the filter may hide some
        self.filter = QLineEdit(placeholderText=tr("Filter"), clearButtonEnabled=True)
        self.filter.setProperty("role", "slim")
        self.filter.setFixedWidth(170)
        self.rename, self.delete = button(tr("Name…"), "quiet"), button(tr("Delete…"), "quiet")
        self.profile = button(tr("Profile"), "quiet", tr("Open this run on the Profile page"))
        self.tools = holding(row(self.filter, self.rename, self.delete, self.profile, spacing=2))
        self.filter.textChanged.connect(self._list)
        self.picked.connect(self._pick)
        self.clicked.connect(self._pick)
        self.rename.clicked.connect(self._rename)
        self.doubleClicked.connect(self.rename.click)
        self.delete.clicked.connect(self._delete)
        self.profile.clicked.connect(self._open_profile)
        for key, control in ((QKeySequence.StandardKey.Delete, self.delete), (Qt.Key.Key_F2, self.rename)):
            QShortcut(QKeySequence(key), self, control.click, context=Qt.ShortcutContext.WidgetShortcut)
        self._enable_tools()

    def reload(self, choose: Collection[int] | None = None, or_latest: bool = False) -> None:
        """Read the store again, and choose the runs with these ids, or else those that were chosen."""

        def loaded(runs: list[Run]) -> None:
            ids = {run.id for run in self.runs} if choose is None else set(choose)
            self._all = runs
            self._choose([run for run in runs if run.id in ids] or runs[: int(or_latest)])
            self._list()

        self._bridge.with_store(lambda store: store.runs(), loaded)

    def choose_only(self, run: Run | None) -> None:
        """Choose `run`, which has just been made and is not listed yet."""
        self._choose([run] if run else [])
        self._list()
        if run:
            self.reload()

    def _list(self) -> None:
        words = self.filter.text().split()
        self.empty = (
            tr("No run has all of those words.")
            if self._all
            else tr("Every sweep, Live run and import is kept here.")
        )
        self.fill(
            [run for run in self._all if not words or run.matches(words)], [run.id for run in self.runs]
        )
        self._enable_tools()

    def _pick(self) -> None:
        """With Ctrl, runs that the filter hides stay chosen."""
        adding = Qt.KeyboardModifier.ControlModifier in QApplication.keyboardModifiers()
        listed = {run.id for run in self.items}
        self._choose(self.selected() + [run for run in self.runs if adding and run.id not in listed])
        self._enable_tools()

    def _choose(self, runs: list[Run]) -> None:
        before, self.runs = self.runs, sorted(runs, key=attrgetter("id"))
        if self.runs != before:
            self.chosen.emit()

    def _enable_tools(self) -> None:
        """The buttons act only on runs that the filter shows."""
        runs = self.selected()
        self.delete.setEnabled(bool(runs))
        self.rename.setEnabled(len(runs) == 1)
        self.profile.setEnabled(len(runs) == 1 and runs[0].kind != "import")

    def _open_profile(self) -> None:
        self.profile_asked.emit(self.selected()[0].id)

    def _rename(self) -> None:
        (run,) = self.selected()
        name, given = QInputDialog.getText(
            self, tr("Name the run"), tr("Run {id}:", id=run.id), text=run.name
        )
        if given:
            self._bridge.with_store(lambda store: store.rename(run.id, name), changes=True)

    def _delete(self) -> None:
        ids = [run.id for run in self.selected()]
        one = tr("Delete run {id} for good?", id=ids[0])
        many = tr("Delete these {count:,} runs for good?", count=len(ids))
        if confirm(self, one if len(ids) == 1 else many):
            self._bridge.with_store(lambda store: store.delete(ids), changes=True)


def confirm(parent: QWidget, question: str) -> bool:
    buttons = QMessageBox.StandardButton
    return (
        QMessageBox.question(parent, "Llamascope", question, buttons.Yes | buttons.No, buttons.No)
        == buttons.Yes
    )
