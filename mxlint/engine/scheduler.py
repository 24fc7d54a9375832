"""Do the reading and analysis that the cache and memory do not already hold."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from mxlint.engine.cache import Cache
from mxlint.engine.catalogue import load_rules, own_version
from mxlint.engine.index import Index, Problem
from mxlint.engine.pool import FORKS, Answer, Death, Item, run_all
from mxlint.engine.records import Job, Record
from mxlint.engine.snapshot import Snapshot
from mxlint.source.document import Unreadable

if TYPE_CHECKING:
    from mxlint.engine.worker import Trees, Worker

StageProgress = Callable[[str, int, int], None]
"""Called with the stage's name, the files done and their total. It may raise to cancel."""

# Starting a worker process pays off from this many characters of source.
_WORK_PER_PROCESS = 30_000 if FORKS else 300_000
# Added to each program's size, to allow for the code that it imports.
_IMPORTED_WORK = 15_000
_LARGE_ITEM = 50_000  # In characters of source.
_SKIMMING_SPEEDUP = 8  # A syntax check alone is this many times quicker than parsing.


def load_analysis() -> None:
    """Import the parser, the analysis and the rules, which a cached answer does not need."""
    importlib.import_module("mxlint.source.lower")
    _import_rules()


def _import_rules() -> None:
    importlib.import_module("mxlint.engine.programs")
    load_rules()


class Scheduler:
    def __init__(
        self, cache: Cache, index: Index, jobs: int, progress: StageProgress | None
    ) -> None:
        self._cache, self._index, self._jobs, self._progress = cache, index, jobs, progress
        self._trees: Trees | None = None
        self._records: dict[Job, Record] = {}
        self._confirmed: dict[Job, Snapshot] = {}
        self._crashed: dict[str, tuple[str, list[Problem]]] = {}

    def run(
        self, snapshot: Snapshot, files: Mapping[str, str], jobs: Iterable[Job]
    ) -> tuple[dict[str, list[Problem]], dict[Job, Record], list[str]]:
        """Read `files` and run `jobs`. Returns each file's problems, the records, and errors.

        `files` maps each path to "parsed", or to "skimmed" for a syntax check alone.
        """
        known = {job: self._current_record(job, snapshot) for job in jobs}
        if known:
            # Make the cache folder only if there are jobs: a project without MXNet gets none.
            self._cache.create()
        stale = [job for job, record in known.items() if record is None]
        modes = {**files, **{job.path: "parsed" for job in stale}}
        unread = [task for task in modes.items() if self._problems(*task, snapshot) is None]
        errors = self._read(unread, snapshot) if unread else []
        records = {job: record for job, record in known.items() if record}
        if stale:
            records.update(self._analyse(stale, snapshot))
        self._index.save()
        errors.extend(error for job in sorted(records) for error in records[job].errors)
        problems = {path: self._problems(path, how, snapshot) or [] for path, how in files.items()}
        return problems, records, errors

    def _problems(self, path: str, how: str, snapshot: Snapshot) -> list[Problem] | None:
        """What is unreadable in the file; None if it has not been read in this way yet."""
        facts = snapshot.facts(path)
        crashed_digest, crash = self._crashed.get(path, (None, None))
        return crash if crashed_digest == facts.digest else facts.problems.get(how)

    def last_record(self, job: Job) -> Record | None:
        """The record of the program's last analysis, which may be out of date."""
        if job not in self._records and (record := self._stored_record(job)):
            self._records[job] = record
        return self._records.get(job)

    def _stored_record(self, job: Job) -> Record | None:
        data = self._cache.get(repr(job), own_version())
        return Record(*json.loads(data)) if data else None

    def _current_record(self, job: Job, snapshot: Snapshot) -> Record | None:
        record = self._records.get(job)
        if record and self._confirmed.get(job) is snapshot:
            return record
        if not (record and record.holds(snapshot)):
            record = self._stored_record(job)
            if not (record and record.holds(snapshot)):
                return None
        self._records[job], self._confirmed[job] = record, snapshot
        return record

    def _read(self, tasks: list[tuple[str, str]], snapshot: Snapshot) -> list[str]:
        worker = self._worker(snapshot)
        costs = {
            (path, how): snapshot.facts(path).size // (1 if how == "parsed" else _SKIMMING_SPEEDUP)
            for path, how in tasks
        }
        meanwhile = None
        if FORKS and any(how == "parsed" for _, how in tasks):
            if self._jobs > 1 and "mxlint.rule" not in sys.modules:
                # Imports are slow, so import the rules here while a worker imports LibCST.
                meanwhile = _import_rules
            else:
                # Import LibCST once here, and every forked worker inherits it.
                importlib.import_module("mxlint.source.lower")
        errors = []
        for (path, how), reading in self._run_stage("Reading", worker.read, costs, meanwhile):
            facts = snapshot.facts(path)
            if isinstance(reading, Death):
                cause = f"the parser crashed on this file ({reading.cause})"
                self._crashed[path] = facts.digest, [(cause, 1, 1, None, 0)]
                worker.trees.modules[path] = facts.digest, Unreadable(cause)
            elif reading.error:
                errors.append(reading.error)
            elif reading.digest != facts.digest:
                snapshot.confirm(path, reading.digest)
            else:
                facts.problems[how] = reading.problems
                self._index.is_dirty |= path not in snapshot.unsaved
                if reading.packed_tree:
                    worker.trees.packed[path] = reading.digest, reading.packed_tree
        return sorted(errors)

    def _analyse(self, jobs: Sequence[Job], snapshot: Snapshot) -> Iterator[tuple[Job, Record]]:
        # Import the rules once here, rather than in each forked worker.
        _import_rules()
        costs = {job: snapshot.facts(job.path).size + _IMPORTED_WORK for job in jobs}
        for job, record in self._run_stage("Analysing", self._worker(snapshot).analyse, costs):
            if isinstance(record, Death):
                error = f"internal error: the analysis of {job.path} died ({record.cause})"
                yield job, Record({}, [], [], {}, {}, {}, [error], job.codes, {})
                continue
            for path, digest in record.loaded.items():
                snapshot.confirm(path, digest)
            # A worker process may have read folders that this one has not.
            snapshot.is_outdated |= not record.holds(snapshot)
            self._records[job], self._confirmed[job] = record, snapshot
            temporary = snapshot.unsaved | self._crashed.keys()
            if not record.errors and temporary.isdisjoint(record.loaded):
                self._cache.put(repr(job), own_version(), json.dumps(record).encode())
            yield job, record

    def _worker(self, snapshot: Snapshot) -> Worker:
        from mxlint.engine.worker import Trees, Worker

        self._trees = self._trees or Trees(self._cache)
        return Worker(snapshot, self._trees)

    def _run_stage(
        self,
        stage: str,
        work: Callable[[Item], Answer],
        costs: Mapping[Item, int],
        meanwhile: Callable[[], None] | None = None,
    ) -> Iterator[tuple[Item, Answer | Death]]:
        """Run `work` on each key of `costs`; yield the item with its result, and report progress.

        Large items go first, so that no worker is left alone with one at the end. The others keep
        their order, since neighbours import the same files.
        """
        items = sorted(costs, key=lambda item: -(costs[item] // _LARGE_ITEM))
        workers = min(self._jobs, len(items), sum(costs.values()) // _WORK_PER_PROCESS)
        for done, result in enumerate(run_all(work, items, workers, meanwhile), 1):
            yield result
            if self._progress:
                self._progress(stage, done, len(items))
