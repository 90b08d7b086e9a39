"""Where a token's time goes, a row for each backend that has run this model.

Backends can be a thousand times apart. So a bar shows shares, with the whole token's time beside it, and
the other view puts each kernel's own time on a logarithmic axis.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from PySide6.QtCore import QRectF

from ...core.model.stages import main_stage
from ...core.profile.wording import describe_kernel
from ...core.results.records import Record
from ...core.system import figures
from .. import theme
from ..charts import scales
from ..charts.captions import Caption
from ..charts.chart import Chart, CsvRow
from ..charts.legend import stage_key
from ..language import QT_TR_NOOP, tr
from ..theme import STAGE_COLOURS
from ..widgets.basics import choice
from .history import History

_FEWEST_ROWS, _MOST_ROWS = 7, 10  # A row is never taller than if the card held the fewest.
_THICKNESS = 0.84  # of a bar, in rows
_VISIBLE_SHARE = 0.01
_SHARES = scales.Scale(0, 1, tuple((quarter / 4, f"{25 * quarter}%") for quarter in range(5)), grid=False)


def _kernels(record: Record) -> list[tuple[str, float, float]]:
    """Each kernel's name, time and share of a token, in the order of a bar."""
    order, total = list(STAGE_COLOURS), sum(record.kernel_us.values())
    kernels = [(name, us, us / total) for name, us in record.kernel_us.items() if us > 0]
    return sorted(kernels, key=lambda kernel: order.index(main_stage(kernel[0])))


def _describe(record: Record, kernel: str, us: float, share: float) -> str:
    words = tr(
        "{kernel} on {backend}: {time}, {share} of all",
        kernel=kernel,
        backend=record.variant,
        time=figures.duration(us),
        share=figures.percent(share),
    )
    return "\n".join([words, describe_kernel(kernel), tr("Click to see its code.")])


class KernelChart(Chart):
    name = "kernels"
    lesson = QT_TR_NOOP(
        "Where one token's time goes, on each backend. A + marks a kernel that fuses several stages. Click a "
        "stage to see its code."
    )
    period_s = 1.0

    def __init__(self, history: History, backends: Sequence[str]) -> None:
        view = choice({tr("Shares"): "shares", tr("Times"): "times"}, "quiet")
        super().__init__(tr("Time per kernel"), view)
        self.view, self._history, self._backends = view, history, list(backends)
        self._drawn_kernels: list[tuple[QRectF, Record, str]] = []  # each one's place, run and name
        self.pointer.clicked_at.connect(self._pick)

    def _pick(self, x: float, y: float) -> None:
        """The kernel that is nearest to the click, in the row that was clicked."""
        in_row = [one for one in self._drawn_kernels if abs(one[0].center().y() - y) <= 0.5]
        if nearest := min(in_row, key=lambda one: max(one[0].left() - x, x - one[0].right()), default=None):
            _, record, kernel = nearest
            self.stage_picked.emit(main_stage(kernel), record.backend)

    def revision(self) -> Hashable:
        return self._history.token_revision, self.view.currentIndex()

    def _records(self) -> list[Record]:
        timed = [record for record in self._history.live_results() if record.kernel_us]
        latest = [record for record in timed if record.model_filename == timed[-1].model_filename][
            -_MOST_ROWS:
        ]
        places = {backend: place for place, backend in enumerate(self._backends)}  # The user's come last.
        return sorted(
            latest, key=lambda one: (places.get(one.backend, len(places)), one.n_threads, one.precision)
        )

    def draw(self) -> None:
        if not (records := self._records()):
            self.subject.setText("")
            return self.explain(
                [], empty=tr("Each backend that you run gets a bar here. Tour runs them all.")
            )
        mixed = len({record.precision for record in records}) > 1
        names = [one.variant + (f" {one.precision}" if mixed else "") for one in records]
        y = replace(scales.rows(names, 1), row_pixels=self.height() // _FEWEST_ROWS)
        totals = scales.rows([figures.duration(sum(record.kernel_us.values())) for record in records], 1)
        if self.view.currentData() == "shares":
            self._draw_shares(records, y, totals)
        else:
            self._draw_times(records, replace(y, grid=True), totals)
        self.plot.tabulate(
            [tr("backend"), tr("precision"), tr("kernel"), tr("time (µs a token)"), tr("share (%)")],
            (
                (one.variant, one.precision, name, us, 100 * share)
                for one in records
                for name, us, share in _kernels(one)
            ),
        )
        shown = {
            main_stage(name) for one in records for name, _, share in _kernels(one) if share >= _VISIBLE_SHARE
        }
        several = len({record.model_filename for record in self._history.live_results()}) > 1
        model = figures.model_name(records[0].model, records[0].random_weights)
        needed = several or self.printing or records[0].random_weights  # Otherwise Speed names it, above.
        self.subject.setText(model if needed else "")
        self.explain([stage_key(stage) for stage in STAGE_COLOURS if stage in shown])

    def _draw_shares(self, records: list[Record], y: scales.Scale, totals: scales.Scale) -> None:
        boxes, colours, captions, kernels = [], [], [], []
        for index, record in enumerate(records):
            left = 0.0
            for name, us, share in _kernels(record):
                stage = main_stage(name)
                boxes.append(QRectF(left, -index - _THICKNESS / 2, share, _THICKNESS))
                colours.append(STAGE_COLOURS[stage])
                kernels.append((record, name, us, share))
                if share > 0.04:
                    texts = f"{name} {figures.duration(us)}", name, stage + "+" * ("+" in name)
                    captions.append(Caption(left, -index, texts, theme.ink_on(colours[-1]), left + share))
                left += share
        self._drawn_kernels = [(box, one[0], one[1]) for box, one in zip(boxes, kernels, strict=True)]
        with self.plot.drawing(_SHARES, y, totals):
            self.plot.boxes(boxes, colours, theme.current().card)
            self.plot.captions(captions)
            self.plot.hint_with(
                lambda: ((box, _describe(*one)) for box, one in zip(boxes, kernels, strict=True))
            )

    def _draw_times(self, records: list[Record], y: scales.Scale, totals: scales.Scale) -> None:
        kernels = [
            (-index, record, *kernel) for index, record in enumerate(records) for kernel in _kernels(record)
        ]
        kernels = [kernel for kernel in kernels if kernel[-1] >= _VISIBLE_SHARE]
        times = [us for *_, us, _ in kernels]
        x = scales.logarithmic(min(times), max(times), text=lambda us: figures.duration(us, short=True))
        with self.plot.drawing(x, y, totals):
            self._drawn_kernels = [
                (self.plot.spot(us, place), run, name) for place, run, name, us, _ in kernels
            ]
            for stage, colour in STAGE_COLOURS.items():
                if spots := [(us, place) for place, _, name, us, _ in kernels if main_stage(name) == stage]:
                    self.plot.dots([us for us, _ in spots], [place for _, place in spots], colour, "s")
            self.plot.hint_with(
                lambda: ((self.plot.spot(one[3], one[0]), _describe(*one[1:])) for one in kernels)
            )

    def rows(self) -> Iterator[CsvRow]:
        for record in self._history.live_results():
            for name, us, _ in _kernels(record):
                yield CsvRow("kernel_time", us, "us/token", kernel=name).of(record)
