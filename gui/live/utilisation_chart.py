"""How busy the CPU, each thread, other programs and the GPU are, on the speed chart's time axis."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from PySide6.QtCore import QRectF, Qt

from ...core.profile.telemetry import PERIOD_S, Reading
from .. import theme
from ..charts import scales
from ..charts.chart import Chart, CsvRow
from ..charts.legend import Key
from ..language import QT_TR_NOOP, tr
from .history import History
from .speed_chart import mark_switches, stretches
from .thread_lanes import Lanes, Readings, lane_name

_FRAME_PIXELS = 66  # of a chart's height, for its title, margins and time axis
_NAMES = {
    "cpu": QT_TR_NOOP("our CPU use"),
    "others": QT_TR_NOOP("other programs"),
    "gpu": QT_TR_NOOP("GPU"),
    "memory": QT_TR_NOOP("GPU memory"),
    "power": QT_TR_NOOP("GPU power"),
}
_DASHED = {"others": Qt.PenStyle.DashDotLine, "memory": Qt.PenStyle.DotLine, "power": Qt.PenStyle.DashLine}


def _percentages(reading: Reading, full_power_w: float) -> dict[str, float | None]:
    memory, power, taken = reading.gpu_memory_bytes, reading.gpu_power_w, reading.load.taken_share
    return {
        "cpu": reading.cpu_percent,
        "others": taken and 100 * taken,
        "gpu": reading.gpu_percent,
        "memory": 100 * memory / reading.gpu.memory_bytes if reading.gpu and memory is not None else None,
        "power": 100 * power / full_power_w if full_power_w and power is not None else None,
    }


def _words(reading: Reading) -> dict[str, str]:
    words = {"cpu": tr("our CPU {percent:.0f}%", percent=reading.cpu_percent)}
    if (cores := reading.load.other_cores) is not None:
        words["others"] = tr("other programs {cores:.2f} cores", cores=cores)
    if reading.gpu_percent is not None:
        words["gpu"] = f"GPU {reading.gpu_percent:.0f}%"
    if reading.gpu and reading.gpu_memory_bytes is not None:
        used, whole = reading.gpu_memory_bytes / 1e9, reading.gpu.memory_bytes / 1e9
        words["memory"] = tr("memory {used:.1f} of {whole:.0f} GB", used=used, whole=whole)
    if (watts := reading.gpu_power_w) is not None and (limit := reading.gpu_power_limit_w):
        words["power"] = tr("power {watts:.0f} of {limit:.0f} W", watts=watts, limit=limit)
    elif watts is not None:
        words["power"] = tr("power {watts:.0f} W", watts=watts)
    return words


def _caveats(reading: Reading | None) -> str:
    if reading is None:
        return ""
    if reading.gpu is None:
        return tr("No NVIDIA GPU is in use.")
    refusals, notes = reading.refusals, []
    if "utilisation" in refusals:
        notes.append(tr("GPU use is from our own time stamps."))
    gaps = {"memory": tr("No GPU memory."), "power": tr("No GPU power.")}
    notes += [words for name, words in gaps.items() if name in refusals]
    if "power limit" in refusals and "power" not in refusals:
        notes.append(tr("Power is drawn against its peak."))
    return " ".join([*notes, *dict.fromkeys(f"{reason}." for reason in refusals.values())])


def _hints(readings: Readings, top: float) -> Iterator[tuple[QRectF, str]]:
    for at_s, reading in readings:
        yield QRectF(at_s - PERIOD_S, 0, PERIOD_S, top), "\n".join(_words(reading).values())


def _table(
    readings: Readings, samples: Sequence[Mapping[str, float | None]], threads: int
) -> tuple[list[str], Iterator[list[float | None]]]:
    """The headings and rows of what is drawn."""
    drawn = [sensor for sensor in _NAMES if any(one[sensor] is not None for one in samples)]
    headings = [tr("time (s)"), *(tr(_NAMES[sensor]) + " (%)" for sensor in drawn)]
    headings += [tr("{thread} (% of a core)", thread=lane_name(lane)) for lane in range(threads)]

    def cells(at_s: float, reading: Reading, sample: Mapping[str, float | None]) -> list[float | None]:
        known = [at_s, *(sample[sensor] for sensor in drawn), *reading.thread_percent.values()]
        return known + [None] * (len(headings) - len(known))

    return headings, (cells(*timed, sample) for timed, sample in zip(readings, samples, strict=True))


class UtilisationChart(Chart):
    name = "utilisation"
    lesson = QT_TR_NOOP(
        "This program's and other programs' shares of the usable cores, and how often the GPU has a kernel "
        "to run. Each strip below is a thread: the stronger its colour, the busier it was. A thread that "
        "spins while it waits is busy too, so busy is not the same as near the limit."
    )
    period_s = 0.98

    def __init__(self, history: History) -> None:
        super().__init__(tr("Utilisation"))
        self._history = history

    def revision(self) -> Hashable:
        return self._history.reading_revision

    def draw(self) -> None:
        history, colours = self._history, theme.current()
        x, note = scales.timeline(history.now_s), _caveats(history.latest_reading)
        readings = [(at_s, reading) for at_s, reading in history.readings if at_s >= x.low]
        if not readings:
            return self.explain([], note, tr("How busy the processors are, while a story is written."))
        full_w = max(reading.gpu_power_limit_w or reading.gpu_power_w or 0 for _, reading in readings)
        samples = [_percentages(reading, full_w) for _, reading in readings]
        top = 100 * max(1, round(max(reading.cpu_percent for _, reading in readings) / 100 + 0.3))
        threads = max(len(reading.thread_percent) for _, reading in readings)
        words_pixels = (
            _FRAME_PIXELS + self.legend.height() + bool(note) * self.note.heightForWidth(self.width())
        )
        lanes = Lanes.under(1.08 * top, threads, max(60, self.height() - words_pixels))
        ticks = [(top * half / 2, f"{top * half // 2}%") for half in range(3)]
        y, keys = scales.Scale(lanes.bottom - 0.02 * top, 1.08 * top, (*ticks, *lanes.ticks())), []
        latest = readings[-1][1]
        if history.run:  # The legend gives the figure that the diagnosis quotes.
            latest = replace(latest, load=history.run.recent_load())
        with self.plot.drawing(x, y):
            mark_switches(self, stretches(history, x), replace(y, low=0))
            if cells := list(lanes.cells(readings)):
                backdrop = QRectF(x.low, y.low, x.high - x.low, lanes.top - y.low)  # hides the grid
                self.plot.boxes([backdrop], [colours.card])
                self.plot.boxes([box for box, _ in cells], [colour for _, colour in cells])
            for sensor, words in _words(latest).items():
                style, colour = (
                    _DASHED.get(sensor, Qt.PenStyle.SolidLine),
                    colours.sensors.get(sensor, colours.muted),
                )
                self.plot.line(
                    [at_s for at_s, _ in readings], [one[sensor] for one in samples], colour, 1.5, style
                )
                keys.append(Key(tr(_NAMES[sensor]) if self.plot.printing else words, colour, style))
            self.plot.tabulate(*_table(readings, samples, threads))
            self.plot.hint_with(lambda: itertools.chain(_hints(readings, top), lanes.hints(readings)))
        keys += [Key(tr("busy thread"), colours.accent, "s")] * bool(threads)
        self.explain(keys, note)

    def rows(self) -> Iterator[CsvRow]:
        for at_s, reading in self._history.readings:
            stamped = "utilisation" in reading.refusals
            for metric, value, unit in (
                ("cpu_utilisation", reading.cpu_percent, "%"),
                ("other_load", reading.load.other_cores, "cores"),
                ("gpu_busy_time" if stamped else "gpu_utilisation", reading.gpu_percent, "%"),
                ("gpu_memory", reading.gpu_memory_bytes, "bytes"),
                ("gpu_power", reading.gpu_power_w, "W"),
                *((f"thread_utilisation:{name}", one, "%") for name, one in reading.thread_percent.items()),
            ):
                if value is not None:
                    yield CsvRow(metric, value, unit, round(at_s, 3))
