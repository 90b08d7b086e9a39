"""Puts each of the Live page's runs in the store when it ends."""

from ...core.bench.live_log import LiveLog
from ...core.engine import events
from ...core.results.store import Store
from ...core.system.errors import UserError
from ..bridge import Bridge
from ..language import tr
from .history import History


class LiveRunWriter:
    def __init__(self, bridge: Bridge, history: History) -> None:
        self._bridge, self._history, self._log = bridge, history, LiveLog()
        self._failing = False
        bridge.listeners.append(self._hear)

    def _hear(self, event: object) -> None:
        self._log.hear(event)
        match event:
            case events.StateChanged(state="ended" | "idle") | events.ModelOpened():
                self.finish()

    def finish(self) -> None:
        """Store what was generated since the last call, with the profile of the setup that ran last."""
        if not (records := self._log.finish()):
            return
        ran = {record.identity for record in records}
        runs = [run for run in self._history.runs() if run.record.identity in ran]
        recorder = runs[-1].recorder.snapshot() if runs else None

        def keep(store: Store) -> None:
            failed_before, self._failing = self._failing, False
            try:
                store.keep("live", records, profile=recorder and recorder.profile().document())
            except UserError as error:
                self._failing = True
                if not failed_before:
                    raise UserError(tr("Live runs are not being stored. {error}", error=error)) from error

        self._bridge.with_store(keep, changes=True)
