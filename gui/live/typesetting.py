"""Decides what the text view shows of a transcript: plain words, Markdown, or folded thinking."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from ...core.text.thinking import split_reply
from ..language import tr
from .markdown import StreamedMarkdown
from .spans import LINE_BREAK, Paragraph, Span, Style
from .transcript import Section, Transcript

_TURN = Paragraph(gap=18)


class _Reply:
    def __init__(self) -> None:
        self.unfolded = False
        self.answer: StreamedMarkdown | None = None


class Typesetter:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._replies = WeakKeyDictionary[Section, _Reply]()

    def toggle_thinking(self, position: int) -> None:
        """Fold or unfold the thinking of the reply at `position`, or of the last one before it."""
        if earlier := [section for section in self._replies if section.start <= position]:
            reply = self._replies[max(earlier, key=lambda section: section.start)]
            reply.unfolded = not reply.unfolded

    def spans(self, first: int) -> list[Span]:
        """What stands for the transcript from the character `first` on."""
        if self._transcript.random:
            return list(_explain_random_weights())
        spans = []
        for section in self._transcript.sections:
            if section.start + len(section.text) >= first:
                spans += self._from(first, self._section(section), section.role in ("reply", "story"))
        return spans

    def _from(self, first: int, spans: Iterable[Span], generated: bool) -> Iterator[Span]:
        for span in spans:
            if span.added:
                if span.source >= first:
                    yield span
            elif span.text and span.source + len(span.text) > first:
                visible = span.part(first - span.source) if span.source < first else span
                yield from self._transcript.by_maker(visible) if generated else [visible]

    def _section(self, section: Section) -> Iterator[Span]:
        """Only a reply is read as Markdown."""
        text, start = section.text, section.start
        match section.role:
            case "system":
                yield Span(tr("System prompt:") + " ", start, Style.MUTED | Style.BOLD, _TURN, added=True)
                yield Span(text.replace("\n", LINE_BREAK), start, Style.MUTED)
            case "user":
                yield Span(text.replace("\n", LINE_BREAK), start, Style.BOLD, _TURN)
            case "opening":
                yield Span("", start, opens=_TURN, added=True)
                yield Span(text, start, Style.BOLD)
            case "story":
                yield Span(text, start)
            case "reply":
                yield from self._reply(section)

    def _reply(self, section: Section) -> Iterator[Span]:
        reply, text = self._replies.setdefault(section, _Reply()), section.text
        parts = split_reply(text, section.thinking_opened)
        if thought := text[parts.thought].strip():
            count = len(thought.split())
            words = (
                tr("Thinking… {count:,} words", count=count)
                if parts.still_thinking
                else tr("Thought for {count:,} words", count=count)
            )
            arrow, source = "▾" if reply.unfolded else "▸", section.start + text.index(thought)
            # It stands at the end of the thinking, so that it is in view for as long as any of that is.
            end = section.start + parts.thought.stop - 1
            yield Span(f"{arrow} {words}", end, Style.MUTED | Style.FOLD, Paragraph(), added=True)
            if reply.unfolded:
                yield Span(thought.replace("\n", LINE_BREAK), source, Style.MUTED, Paragraph(4, depth=1))
        answer_source = section.start + parts.answer_start
        if reply.answer is None or reply.answer.source != answer_source:
            reply.answer = StreamedMarkdown(answer_source)
        yield from reply.answer.spans(text[parts.answer_start :])


def _explain_random_weights() -> Iterator[Span]:
    yield Span(tr("These weights are random, so there is no text to read."), 0, Style.BOLD, _TURN, True)
    for words in (
        tr(
            "A token's time depends on how many weights there are, not on their values. So the speeds "
            "beside this are real, and a trained model of this shape would give much the same."
        ),
        tr("For a model that writes, open the library with Ctrl+L."),
    ):
        yield Span(words, 0, Style.MUTED, Paragraph(), True)
