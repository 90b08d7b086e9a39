"""Charts of what threads buy, for every model, and of what each thread did with its time."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import QRectF, Qt

from ...core.results.exports import Result
from ...core.results.selection import at_most_threads, by_backend, by_model, by_test, by_variant, name_each
from ...core.results.thread_use import Scaling, ThreadTime, scalings, thread_times
from ...core.system import figures
from .. import theme
from ..language import QT_TR_NOOP, tr
from . import scales
from .legend import Key
from .marks import ROW_PIXELS, Figure, ratio_spread
from .results import Named, ResultChart, curves_of, speed_curves, that_vary, with_spread

_DASHED, _DOTTED = Qt.PenStyle.DashLine, Qt.PenStyle.DotLine


def _from_zero(highest: float, label: str, unit: str) -> scales.Scale:
    """It ends just above `highest`, so that the ideal line spans the plot."""
    step, top = scales.round_step(highest / 8), 1.05 * highest
    ticks = tuple((index * step, f"{index * step:g}{unit}") for index in range(int(top / step) + 1))
    return scales.Scale(-0.01 * top, top, ticks, label)


def _counts(named: Sequence[Named]) -> list[int]:
    return [result.record.n_threads for _, result in named]


def _thread_scale(counts: Sequence[int]) -> scales.Scale:
    room = 0.04 * (max(counts) - min(counts))
    ticks = tuple((float(count), str(count)) for count in sorted(set(counts)))
    return scales.Scale(min(counts) - room, max(counts) + room, ticks, tr("threads"), crowded=True)


class _AgainstThreads(ResultChart):
    needs = QT_TR_NOOP(
        "Tick 1 and more threads, and a backend that uses them, or run the Threads experiment."
    )
    of_model = False

    def _scalings(self) -> list[Scaling]:
        return scalings(self.candidates())

    def _named(self, results: Sequence[Result]) -> list[Named]:
        """Each model has a curve of its own, so the model is named if there are several."""
        several = len({result.record.model_filename for result in results}) > 1
        first = (
            (lambda one: f"{by_backend(one)}, {by_model(one).removesuffix(' (random)')}")
            if several
            else by_backend
        )
        return list(zip(name_each(results, first, by_test), results, strict=True))

    def slice(self) -> list[Named]:
        return self._named([one.result for one in self._scalings()])

    def about(self) -> list[str]:
        models = {result.record.model for result in self.results()}
        return [*models] * (len(models) == 1) + super().about()

    def _figures(self, named: Sequence[Named], per_thread: bool) -> list[Figure]:
        """Speed-ups; or, `per_thread`, efficiencies in percent."""
        drawn = []
        for (name, (record, _)), one in zip(named, self._scalings(), strict=True):
            spread = one.speed_up * ratio_spread(record, one.baseline)
            hint = tr(
                "{name}, threads: {count}\n{times} times {baseline} on one thread: {share} efficient",
                name=name,
                count=record.n_threads,
                times=with_spread(one.speed_up, spread),
                baseline=one.baseline.backend,
                share=figures.percent(one.efficiency),
            )
            factor = 100 / record.n_threads if per_thread else 1
            drawn.append(
                Figure(
                    factor * one.speed_up,
                    f"{hint}\n{with_spread(record.avg_ts, record.stddev_ts)} tok/s",
                    factor * spread,
                )
            )
        return drawn

    def _baselines(self) -> str:
        pairs = {one.result.record.backend: one.baseline.backend for one in self._scalings()}
        if all(backend == baseline for backend, baseline in pairs.items()):
            return tr("The baseline is the same backend and model on one thread.")
        each = (tr("{baseline} for {backend}", baseline=base, backend=own) for own, base in pairs.items())
        return tr("The baseline is the same model on one thread: {baselines}.", baselines=", ".join(each))


class ThreadScaling(_AgainstThreads):
    name, heading, short = "threads", QT_TR_NOOP("Thread scaling"), QT_TR_NOOP("Threads")
    lesson = QT_TR_NOOP("More threads help until they read as fast as memory can deliver.")
    option_name = QT_TR_NOOP("Show…")

    def _speeds(self) -> list[Named]:
        results = [result for result in self.candidates() if result.record.n_threads]  # 0 is not known
        return list(that_vary(self._named(results), "n_threads"))

    def options(self) -> list[str]:
        """With no result for one thread there is no speed-up, but there are still the speeds."""
        return [tr("speed-up")] * bool(self._scalings()) + ["tok/s"] * bool(self._speeds())

    def slice(self) -> list[Named]:
        return self._speeds() if self.picked() == "tok/s" else super().slice()

    def draw_slice(self, named: Sequence[Named]) -> None:
        counts = _counts(named)
        if self.picked() == "tok/s":
            return self.show_curves(speed_curves(named, counts), _thread_scale(counts), "tok/s")
        drawn, ends, muted = self._figures(named, per_thread=False), [1, max(counts)], theme.current().muted
        highest = max(max(counts), *(end for figure in drawn for end in figure.reach()))
        self.show_curves(
            curves_of(named, counts, drawn),
            _thread_scale([1, *counts]),
            _from_zero(highest, tr("speed-up over one thread"), "×"),
            note=self._baselines(),
            guides={
                Key(tr("ideal"), muted, _DASHED): (ends, ends),
                Key(tr("one thread"), muted, _DOTTED): (ends, [1, 1]),
            },
        )


class ThreadEfficiency(_AgainstThreads):
    name, heading, short = "efficiency", QT_TR_NOOP("Thread efficiency"), QT_TR_NOOP("Efficiency")
    lesson = QT_TR_NOOP("The speed-up divided by the threads. At 100%, each does as much as one does alone.")

    def draw_slice(self, named: Sequence[Named]) -> None:
        counts, drawn, muted = _counts(named), self._figures(named, per_thread=True), theme.current().muted
        highest, every = max(100, *(end for one in drawn for end in one.reach())), sorted({1, *counts})
        self.show_curves(
            curves_of(named, counts, drawn),
            _thread_scale(every),
            _from_zero(highest, tr("efficiency"), "%"),
            note=self._baselines(),
            guides={
                Key(tr("ideal"), muted, _DASHED): ([1, every[-1]], [100, 100]),
                Key(tr("as fast as one thread"), muted, _DOTTED): (every, [100 / count for count in every]),
            },
        )


class ThreadTimes(ResultChart):
    name, heading, short = "thread-time", QT_TR_NOOP("Each thread's CPU time"), QT_TR_NOOP("Thread time")
    lesson = QT_TR_NOOP(
        "User time is spent in this program, computing or spinning. System time is spent in the operating "
        "system, as in waking threads. For the rest of the run, a thread was asleep or waiting for a core."
    )
    needs = QT_TR_NOOP("Run a sweep. macOS and llama-bench do not give the time of each thread.")
    option_name = QT_TR_NOOP("Threads…")

    def _timed(self) -> list[Result]:
        return [result for result in self.candidates() if thread_times(result.record)]

    def options(self) -> list[str]:
        counts = sorted({result.record.n_threads for result in self._timed()}, reverse=True)
        return list(map(str, counts))

    def slice(self) -> list[Named]:
        """Each backend with the picked number of threads, or with the most that it ran below that."""
        most = int(self.picked() or 0)
        results = at_most_threads([one for one in self._timed() if one.record.n_threads <= most])
        return list(zip(name_each(results, by_variant, by_model, by_test), results, strict=True))

    @staticmethod
    def _hint(name: str, one: ThreadTime) -> str:
        return tr(
            "{thread} of {name}: {user:.2f} s user and {system:.2f} s system time, in {elapsed:.2f} s",
            thread=one.thread,
            name=name,
            user=one.user_s,
            system=one.system_s,
            elapsed=one.wall_s,
        )

    @staticmethod
    def _averaged(times: Sequence[ThreadTime]) -> Sequence[ThreadTime]:
        """The main thread, and one row for all the workers."""
        main, *workers = times
        if len(workers) < 2:
            return times
        user_s, system_s = (
            statistics.fmean(some) for some in zip(*(one[1:3] for one in workers), strict=True)
        )
        return [main, ThreadTime(tr("workers"), user_s, system_s, main.wall_s)]

    def draw_slice(self, named: Sequence[Named]) -> None:
        setups = [(name, thread_times(result.record)) for name, result in named]
        rows = every = [(name, one) for name, times in setups for one in times]
        note = tr("The main thread drives the backend. Times are counted in steps of about 10 ms.")
        if len(every) > (room := self.room_for_rows()):
            rows = [(name, one) for name, times in setups for one in self._averaged(times)][:room]
            note = tr("Workers are averaged, since not every thread fits. Chart data has each.")
        user, system = theme.current().accent, theme.current().sensors["power"]
        names = [f"{name}: {one.thread}" for name, one in rows]
        shares = [f"{one.user_share:.0%} + {one.system_share:.0%}" for _, one in rows]
        boxes, hints = [], []
        for row, (name, one) in enumerate(rows):
            boxes.append(QRectF(0, -row - 0.33, one.user_share, 0.66))
            boxes.append(QRectF(one.user_share, -row - 0.33, one.system_share, 0.66))
            hints += [self._hint(name, one)] * 2
        ticks = tuple((quarter / 4, f"{25 * quarter}%") for quarter in range(5))
        x = scales.Scale(
            0, max(1.02, *(box.right() for box in boxes)), ticks, tr("share of the elapsed time")
        )
        y = replace(scales.rows(list(map(self.fitted, names)), 1), row_pixels=ROW_PIXELS)
        with self.plot.drawing(x, y, scales.rows(shares, 1)):
            self.plot.boxes(boxes, [user, system] * len(rows))
            self.plot.hint_with(lambda: zip(boxes, hints, strict=True))
            self.plot.tabulate(
                [tr("setup"), tr("thread"), tr("user time (s)"), tr("system time (s)"), tr("elapsed (s)")],
                [(name, *one) for name, one in every],
            )
        self.explain_results([Key(tr("user time"), user, "s"), Key(tr("system time"), system, "s")], [], note)
