"""Recording turns without a request ever waiting for the disk, or failing with it.

The event loop only queues references to values that no longer change. One thread writes them. If it falls too
far behind or the disk refuses, turns go unrecorded, and the log says so once.
"""

import logging
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from weakref import WeakKeyDictionary

from proxy.conversation.conversations import Conversation
from proxy.lru import LRU
from proxy.pipeline.attempt import Job
from proxy.pipeline.outcome import Outcome
from proxy.recording import page_secret, redaction
from proxy.recording.capture import entry_of
from proxy.recording.file_format import Packer
from proxy.recording.folder import Folder, name_for
from proxy.settings import Settings
from proxy.upstream.link import Headers

log = logging.getLogger("elbowroom")

_MOST_QUEUED_BYTES = 128 << 20
_LEAST_BYTES_PER_REQUEST = 32 << 10
_LARGEST_FILE = 16 << 20
_LEAST_FILES = 8  # that fit in record_limit, so that deleting one loses only a small part
_OPEN_FILES = 512


@dataclass(frozen=True, slots=True)
class Recording:
    """One conversation's folder, and the name of the client key that may read it."""

    folder: Path
    key_name: str | None


@dataclass(frozen=True, slots=True)
class _QueuedRequest:
    job: Job
    outcome: Outcome
    turn: int
    time: float
    folder: str
    keys: set[str]
    size: int


@dataclass(slots=True)
class _OpenFile:
    path: Path
    packer: Packer
    size: int
    full_at: int


class Recorder:
    def __init__(self, root: Path, settings: Settings) -> None:
        self.recordings: WeakKeyDictionary[Conversation, Recording] = WeakKeyDictionary()
        self._folder = Folder(root, settings.record_limit << 20)
        self.root = self._folder.root
        self._keys = redaction.keys_of(settings)
        self._files: LRU[str, _OpenFile] = LRU(_OPEN_FILES)
        self._queue: SimpleQueue[_QueuedRequest | threading.Event | None] = SimpleQueue()
        self._queued = self._handled = 0
        """The bytes of all requests that were queued and handled. Only one thread writes each count."""
        self._is_failing = False
        if not settings.client_keys:
            try:
                page_secret.ensure(self.root)
            except OSError as error:
                log.warning("record: the status page can't show turns without its secret: %s", error.strerror)
        # A daemon thread can't keep the process alive if the disk hangs.
        threading.Thread(target=self._work, name="recorder", daemon=True).start()

    def record(self, outcome: Outcome, size: int, key_name: str | None, headers: Headers) -> None:
        """Queue a request for writing. `size` is its body's, and `headers` are those that the client sent."""
        if (job := outcome.job) is None:
            return
        if self._queued - self._handled > _MOST_QUEUED_BYTES:
            self._warn("the disk is too slow")
            return
        conversation = job.conversation
        if (recording := self.recordings.get(conversation)) is None:
            folder = self.root / name_for(conversation.id, conversation.began)
            recording = self.recordings[conversation] = Recording(folder, key_name)
        keys, size = self._keys | redaction.keys_in(headers, job.query), max(size, _LEAST_BYTES_PER_REQUEST)
        self._queued += size
        self._queue.put(
            _QueuedRequest(job, outcome, outcome.turn, time.time(), recording.folder.name, keys, size)
        )

    def flush(self, seconds: float) -> None:
        """Block until all that has been queued is written, but for at most `seconds`."""
        self._queue.put(is_done := threading.Event())
        is_done.wait(seconds)

    def close(self, seconds: float) -> None:
        self.flush(seconds)
        self._queue.put(None)

    def _work(self) -> None:
        # A loop variable would keep the last request in memory while the thread waits.
        while self._handle(self._queue.get()):
            pass

    def _handle(self, task: _QueuedRequest | threading.Event | None) -> bool:
        """Do one task from the queue, and say whether to go on."""
        if isinstance(task, threading.Event):
            task.set()
        elif task:
            try:
                self._write(task)
                self._is_failing = False
            except Exception as error:  # its message could quote the request, so only its type is logged
                self._warn((isinstance(error, OSError) and error.strerror) or type(error).__name__)
            self._handled += task.size
        return task is not None

    def _write(self, task: _QueuedRequest) -> None:
        entry = entry_of(task.job, task.outcome, task.turn, task.time).to_json()
        clean = partial(redaction.without_keys, keys=sorted(task.keys, key=len, reverse=True))
        # The file is put back only after a success, since its packer assumes that its pieces were written.
        file = self._files.pop(task.folder, None)
        if file and file.size < file.full_at:
            data = file.packer.lines(entry, clean)
            if self._folder.append(file.path, file.size, data):
                file.size += len(data)
                self._files[task.folder] = file
                return
        conversation, packer = task.job.conversation, Packer()
        about = {"conversation": conversation.id, "agent": conversation.agent, "model": conversation.model}
        data = packer.header(clean(about)) + packer.lines(entry, clean)
        path = self._folder.create(task.folder, task.turn, data)
        # A file begins with the whole history, so it grows to at least twice that before the next is begun.
        full_at = max(min(self._folder.limit // _LEAST_FILES, _LARGEST_FILE), 2 * len(data))
        self._files[task.folder] = _OpenFile(path, packer, len(data), full_at)

    def _warn(self, reason: str) -> None:
        if not self._is_failing:
            log.warning("record: turns are not being recorded in %s: %s", self.root, reason)
        self._is_failing = True
