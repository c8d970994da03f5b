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
from proxy.recording import entries, redaction
from proxy.recording.file_format import Packer
from proxy.recording.folder import Folder, name_for
from proxy.settings import Settings
from proxy.upstream.link import Headers

log = logging.getLogger("elbowroom")

_MOST_WAITING = 128 << 20  # bytes of requests
_LEAST_WAITING = 32 << 10  # that one request counts for
_LARGEST_FILE = 16 << 20
_FILES_IN_LIMIT = 8
_OPEN_FILES = 512


@dataclass(frozen=True, slots=True)
class Kept:
    """Where a conversation is recorded, and for whom."""

    folder: Path
    key_name: str | None


@dataclass(frozen=True, slots=True)
class _Waiting:
    job: Job
    outcome: Outcome
    turn: int
    time: float
    folder: str
    keys: set[str]
    size: int


@dataclass(slots=True)
class _File:
    path: Path
    packer: Packer
    size: int
    full_at: int


class Recorder:
    def __init__(self, root: Path, settings: Settings) -> None:
        self.kept: WeakKeyDictionary[Conversation, Kept] = WeakKeyDictionary()
        self._folder = Folder(root, settings.record_limit << 20)
        self._keys = redaction.keys_of(settings)
        self._files: LRU[str, _File] = LRU(_OPEN_FILES)
        self._queue: SimpleQueue[_Waiting | threading.Event | None] = SimpleQueue()
        self._queued = self._handled = 0
        """Bytes since the start. Each is written by one thread only."""
        self._is_failing = False
        # As a daemon, it can't keep the process alive on a disk that hangs.
        threading.Thread(target=self._work, name="recorder", daemon=True).start()

    def record(self, outcome: Outcome, size: int, key_name: str | None, headers: Headers) -> None:
        """`size` is that of the request's body, and `headers` are the client's own."""
        if (job := outcome.job) is None:
            return None
        if self._queued - self._handled > _MOST_WAITING:
            return self._warn("the disk is too slow")
        if (kept := self.kept.get(conversation := job.conversation)) is None:
            folder = self._folder.root / name_for(conversation.id, conversation.began)
            kept = self.kept[conversation] = Kept(folder, key_name)
        keys, size = self._keys | redaction.keys_in(headers, job.query), max(size, _LEAST_WAITING)
        self._queued += size
        self._queue.put(_Waiting(job, outcome, outcome.turn, time.time(), kept.folder.name, keys, size))
        return None

    def flush(self, seconds: float) -> None:
        """Block until all that has been queued is written, or for so long."""
        self._queue.put(is_done := threading.Event())
        is_done.wait(seconds)

    def close(self, seconds: float) -> None:
        self.flush(seconds)
        self._queue.put(None)

    def _work(self) -> None:
        while self._handle(self._queue.get()):
            pass

    def _handle(self, task: _Waiting | threading.Event | None) -> bool:
        if isinstance(task, threading.Event):
            task.set()
        elif task:
            try:
                self._write(task)
                self._is_failing = False
            except Exception as error:  # only its type is named, since its text could quote the request
                self._warn((isinstance(error, OSError) and error.strerror) or type(error).__name__)
            self._handled += task.size
        return task is not None

    def _write(self, task: _Waiting) -> None:
        entry = entries.entry(task.job, task.outcome, task.turn, task.time)
        clean = partial(redaction.without_keys, keys=sorted(task.keys, key=len, reverse=True))
        # It is put back only after a success, since its packer now counts on the pieces being there.
        file = self._files.pop(task.folder, None)
        if file and file.size < file.full_at:
            data = file.packer.lines(entry, clean)
            if self._folder.append(file.path, file.size, data):
                file.size += len(data)
                self._files[task.folder] = file
                return
        conversation, packer = task.job.conversation, Packer()
        about = {"conversation": conversation.id, "agent": conversation.agent, "model": conversation.model}
        data = packer.opening(clean(about)) + packer.lines(entry, clean)
        path = self._folder.create(task.folder, task.turn, data)
        # A file begins with the whole history, so it grows to at least twice that before the next is begun.
        full_at = max(min(self._folder.limit // _FILES_IN_LIMIT, _LARGEST_FILE), 2 * len(data))
        self._files[task.folder] = _File(path, packer, len(data), full_at)

    def _warn(self, reason: str) -> None:
        if not self._is_failing:
            log.warning("record: turns are not being recorded in %s: %s", self._folder.root, reason)
        self._is_failing = True
