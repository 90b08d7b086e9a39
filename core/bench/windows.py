"""Tells attention over a window from attention over the whole context. Both are timed as one stage."""

from collections import Counter
from collections.abc import Callable, Sequence

from ..backend.protocols import TokenChunk
from ..backend.traces import KERNEL, MAIN, lane_order, stage_of
from ..model.config import Attention, Config


def windowed_share(config: Config, traced: Callable[[], Sequence[TokenChunk]]) -> float | None:
    """The share of attention's time that is spent in layers with a window, or None if there are none.

    Where a model has both kinds, `traced` decodes a few tokens with timelines, which say each span's layer.
    """
    mixers = enumerate(layer.mixer for layer in config.layers)
    windows = {number: mixer.window for number, mixer in mixers if isinstance(mixer, Attention)}
    if not any(windows.values()):
        return None
    if all(windows.values()):
        return 1
    spent_ns = Counter[tuple[str, bool]]()  # by lane, and by whether the layer has a window
    for chunk in traced():
        for token, elapsed_ns in enumerate(chunk.elapsed_ns.tolist()):
            for span in chunk.stamps.spans(token, elapsed_ns) if chunk.stamps else ():
                if stage_of(span.name) == "attention":
                    spent_ns[span.lane, bool(windows.get(span.layer))] += span.end_ns - span.start_ns
    lanes = {lane for lane, _ in spent_ns}
    lane = KERNEL if KERNEL in lanes else min(lanes, key=lane_order, default=MAIN)  # where stages are timed
    whole_ns = spent_ns[lane, True] + spent_ns[lane, False]
    return spent_ns[lane, True] / whole_ns if whole_ns else None
