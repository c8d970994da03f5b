"""One reply across its attempts: the upstream's bytes go in, and the client's come out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from proxy.dialects.events import PING, Call, Content, Ending, EventKind, Stop, Usage
from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.errors import bad_gateway
from proxy.reply.draft import Draft
from proxy.reply.outlet import Outlet
from proxy.reply.runaway import RunawayWatch
from proxy.reply.source import Frame, Reread, Source, State

MAX_INSPECTED = 64 << 20  # bytes of one attempt's stream
_TEXT, _CALL = EventKind.TEXT, EventKind.CALL
_WAITING = (EventKind.BOUNDARY, EventKind.STOP, EventKind.USAGE, EventKind.LAST)


@dataclass(frozen=True, slots=True)
class Reading:
    """How one attempt's answer is to be read."""

    inspects: bool = False
    """Whether the calls and the ending wait for the checks."""
    stops_runaways: bool = False
    can_resume: bool = False
    """Whether another attempt can continue the reply if this one is interrupted."""
    mends_form: bool = True
    """Whether a stream that the API's own SDK would refuse is written anew."""
    hides_usage: bool = False
    """Whether the usage is left out, because the proxy asked for it and the client did not."""
    choices: int = 1
    carried_tokens: int = 0
    """How many of the prompt's tokens are the draft's. The client's usage leaves them out of the prompt."""
    reread: Reread | None = None
    redact: Callable[[bytes], bytes] = bytes


@dataclass(frozen=True, slots=True)
class Closing:
    """The end of a reply: what the client gets after the events in `draft.shown`."""

    text: str
    calls: tuple[Call, ...]
    stop: Stop


class _Checked(NamedTuple):
    """A draft that has been through the checks."""

    draft: Draft
    closing: Closing
    envelope: Json


class Reply:
    def __init__(self, request: Request, *, collects: bool = False) -> None:
        """Start a reply to the client's request. `collects` keeps the text of a relayed stream too."""
        dialect = self._dialect = request.dialect
        self._encoder = dialect.encoder(request.model, reports_usage=request.reports_usage)
        self.source, self.draft, self.reading = Source(dialect.decoder()), Draft(), Reading()
        self._outlet = (
            Outlet(self._encoder, self.source.decoder, asks_to_be_stored=request.asks_to_be_stored)
            if request.streams
            else None
        )
        self.usage: Usage | None = None
        """The usage of all attempts. The prompt is the first attempt's, which held no note or draft."""
        self.unfinished: Draft | None = None
        """The draft that interrupted attempts have left, until another attempt finishes it."""
        self._best: _Checked | None = None
        """What the client gets if no later attempt does better."""
        self._is_changed = self._is_whole_body = self._is_retry = False
        self._shown_before = self._shown_when_finished = self._bytes = 0
        self._watch = RunawayWatch()
        self._collects, self._relayed, self._has_relayed_text = collects, Draft(), False

    @property
    def streams(self) -> bool:
        return self._outlet is not None

    @property
    def has_content(self) -> bool:
        """Whether the client has seen a part of the reply."""
        return bool(self._outlet and self._outlet.has_content)

    @property
    def has_shown_attempt(self) -> bool:
        """Whether the client has seen a part of the latest attempt, which therefore can't be replayed."""
        if self._outlet is None:
            return False
        return self._outlet.written > self._shown_before or (self.has_content and not self._is_retry)

    @property
    def is_delivered(self) -> bool:
        """Whether the client has seen the reply end. Some hang up then, before the upstream has closed."""
        source, reading = self.source, self.reading
        has_ended = source.state is State.COMPLETE or source.decoder.report.finished >= reading.choices
        return has_ended and self.has_content and not reading.inspects

    @property
    def has_shown_unfinished(self) -> bool:
        """Whether the client has seen a part of what the interrupted attempts wrote."""
        return bool(self.unfinished and self._outlet and self._outlet.written > self._shown_when_finished)

    @property
    def can_be_set_aside(self) -> bool:
        """Whether the latest attempt has written something from which another could go on."""
        return self.reading.can_resume and bool(self.source.progress) and not self.draft.has_unknown

    @property
    def extends_the_best_draft(self) -> bool:
        """Whether the best draft so far was cut off, and the latest attempt took it to an end of its own."""
        best, draft = self._best, self.draft
        if self.was_stopped or not (best and best.closing.stop is Stop.LIMIT and draft.is_carried):
            return False
        return (draft.notes, draft.lead) == (best.draft.notes, best.draft.lead)

    @property
    def was_stopped(self) -> bool:
        return self.source.state is State.STOPPED

    # One attempt

    def begin(self, draft: Draft, reading: Reading) -> None:
        """Start on the answer of an attempt that grows this draft."""
        if self.unfinished and self.usage and (uncounted := draft.spent - self.unfinished.spent) > 0:
            self.usage = replace(self.usage, written=self.usage.written + uncounted)
            self.unfinished.spent = draft.spent
        self.source = Source(self._dialect.decoder(), reading.choices, reading.reread)
        self.draft, self.reading, self._watch, self._bytes = draft.copy(), reading, RunawayWatch(), 0
        self._is_changed, self._is_whole_body = self._is_retry, False
        self._relayed, self._has_relayed_text = Draft(), False
        if outlet := self._outlet:
            outlet.begin(self.source.decoder)
            self._shown_before = outlet.written
            if self._is_changed:
                outlet.take_over()

    def feed(self, chunk: bytes) -> bytes:
        """Take the next chunk of the upstream's stream, and return the bytes to send to the client."""
        self._bytes += len(chunk)
        if self._bytes > MAX_INSPECTED and self.reading.inspects:
            raise bad_gateway(f"The upstream's answer is larger than {MAX_INSPECTED >> 20} MiB.")
        return self._take(self.source.feed(chunk))

    def end(self) -> bytes:
        """Take the end of the upstream's stream, and return the bytes to send to the client."""
        return b"" if self.was_stopped else self._take(self.source.end())

    def read_whole(self, body: Json) -> None:
        self._is_whole_body = True
        for event in self.source.read_whole(body):
            self.draft.add(event)

    def keep_alive(self) -> bytes:
        return self._outlet.keep_alive() if self._outlet else b" "

    def _take(self, frames: list[Frame]) -> bytes:
        source, draft, outlet = self.source, self.draft, self._outlet
        if source.decoder.is_malformed and outlet and self.reading.mends_form and not self._is_changed:
            self.reading, self._is_changed = replace(self.reading, inspects=True), True
            outlet.take_over()
        for frame in frames:
            if self.reading.inspects:
                self._inspect(frame)
            elif outlet:
                outlet.relay(self._as_asked(frame))
                self._note_relayed(frame)
        if self.reading.stops_runaways and not source.is_over and self._watch.must_stop(draft):
            source.state = State.STOPPED
        if outlet is None:
            return b""
        if outlet.is_verbatim:
            return outlet.release(may_open=not source.is_over)
        return outlet.write(draft.shown)

    def _note_relayed(self, frame: Frame) -> None:
        """Keep a relayed event. Without `collects`, keep only enough to tell if there were words or calls."""
        for event in frame.events:
            if self._collects and self._bytes <= MAX_INSPECTED:
                self._relayed.add(event)
            elif (not self._has_relayed_text and event.kind is _TEXT) or event.kind is _CALL:
                self._relayed.add(event)
                self._has_relayed_text = bool(event.text.strip())

    def _inspect(self, frame: Frame) -> None:
        draft, outlet = self.draft, self._outlet
        was_waiting = draft.has_calls or draft.gate.is_holding
        for event in frame.events:
            draft.add(event)
        if outlet is None or not outlet.is_verbatim:
            return
        if draft.has_calls:
            if not was_waiting:
                outlet.close_blocks()
            outlet.hold(Frame(self._as_asked(frame).raw, None, (PING,)))  # only its bytes are needed now
        elif draft.gate.is_holding or frame.events[-1].kind in _WAITING:
            outlet.hold(self._as_asked(frame))
        else:
            outlet.relay(frame)
            outlet.written = len(draft.shown) if frame.is_content else outlet.written

    def _as_asked(self, frame: Frame) -> Frame:
        """Return the frame without any usage that the client did not ask for."""
        if self.reading.hides_usage and frame.data and frame.events[0].kind is EventKind.USAGE:
            return Frame(self._encoder.without_usage(frame.data), None, (PING,))
        return frame

    # After an attempt

    def set_aside(self) -> None:
        """Keep what an interrupted attempt wrote, if another attempt can continue it."""
        if not self.can_be_set_aside:
            return
        self._count(None)  # a count that the upstream sent is from the stream's start, and so too low
        draft = self.draft
        self.unfinished = draft.asked(needs_call=draft.needs_call) if draft.is_derailed else draft.carried()

    def count_tokens(self) -> None:
        """Add the tokens of an attempt that has ended to the usage. Any later attempt is a retry."""
        self._count(self.source.decoder.report.reply_tokens)
        self.unfinished, self._shown_when_finished = None, self._shown_before

    def _count(self, reported: int | None) -> None:
        report, self._is_retry = self.source.decoder.report, True
        written = self.source.progress if reported is None else reported
        self.draft.spent += written
        before = self.usage or Usage(0, None, 0)
        if not before.prompt and report.prompt_tokens:
            prompt = report.prompt_tokens - self.reading.carried_tokens
            before = Usage(prompt, report.cached_tokens and min(report.cached_tokens, prompt), before.written)
        self.usage = replace(before, written=before.written + written)
        if self._outlet:
            self._shown_before = self._outlet.written

    def conclude(self, closing: Closing, *, is_an_answer: bool) -> None:
        """Keep the checked draft. If it is no answer, keep it only when there is no earlier draft."""
        draft, decoder = self.draft, self.source.decoder
        as_written = Closing(draft.unseen_text(), draft.calls, decoder.stop)
        self._is_changed |= self.was_stopped or closing != as_written
        if is_an_answer or self._best is None:
            self._best = _Checked(draft, closing, decoder.envelope)

    def error_events(self) -> bytes:
        """Return the end of the client's stream, after the upstream's stream has failed or held nothing."""
        assert self._outlet
        return self.reading.redact(self._outlet.before_error(self.source.last_words))

    def last_events(self) -> bytes | None:
        """Return the rest of the client's stream, or None if the upstream's whole body is to be passed on."""
        outlet = self._outlet
        assert outlet
        if self._best is None or not self._is_changed:
            return None if self._is_whole_body else outlet.release_all()
        draft, closing, _ = self._best
        outlet.take_over()
        return outlet.write(draft.shown) + outlet.end(closing.text, closing.calls, self._ending())

    def body(self) -> Json | None:
        """Return the reply for a client that wants no stream, or None to pass on the upstream's body."""
        if self._best is None or (self._is_whole_body and not self._is_changed):
            return None
        return self._encoder.body(self.content(), self._ending())

    def content(self) -> Content:
        """Return the checked reply as the client gets it. It is empty until a draft has been checked."""
        if self._best is None:
            return Content()
        draft, closing, _ = self._best
        return draft.content(draft.shown_thinking, draft.shown_text + closing.text, closing.calls)

    def seen(self) -> tuple[Content, Stop]:
        """Return the checked reply and why it ended. If none was checked, return all that has come."""
        if self._best:
            return self.content(), self._best.closing.stop
        draft = self.draft if self.reading.inspects or self._is_whole_body else self._relayed
        return draft.content(draft.thinking, draft.text, draft.calls), self.source.decoder.stop

    def _ending(self) -> Ending:
        assert self._best
        _, closing, envelope = self._best
        return Ending(closing.stop, self.usage if self.usage and self.usage.prompt else None, envelope)
