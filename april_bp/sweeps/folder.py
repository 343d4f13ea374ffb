"""A sweep's folder, which is all that a sweep remembers.

sweep.json                    marks the folder, and holds the format's version and the recipe's
trials/ID.safetensors         an ended trial: its findings, curves and weights
checkpoints/ID/               a trial that is under way
results.csv, report.html, model.safetensors       made anew from trials/ by every command
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from april_bp.core.errors import FormatError, StorageError
from april_bp.core.files import reading, remove_leftovers, write_atomically
from april_bp.core.storage import NEWEST_VERSION, load_tensors, save_tensors
from april_bp.datasets.recipes import recipe_entry, recipe_of
from april_bp.nn.topology import parse_topology
from april_bp.runs.folder import MODEL, claimed, refuse_existing
from april_bp.sweeps.jobs import Job
from april_bp.sweeps.trials import FAILED, FINDINGS, STATUSES, Outcome, Trial

VERSION = 1
MARKER, RESULTS, REPORT = "sweep.json", "results.csv", "report.html"
TRIALS, CHECKPOINTS = "trials", "checkpoints"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path.absolute() / CHECKPOINTS

    def check(self) -> int | None:
        """Refuse a folder whose files are not a sweep's, or are a newer sweep's.

        Return the recipe that its sweep started with, if one has.
        """
        marker = self.path / MARKER
        if not os.path.lexists(marker):
            ours = (RESULTS, REPORT, MODEL, TRIALS, CHECKPOINTS)
            refuse_existing(self.path, ours, "no sweep made that, so choose another folder")
            return None
        with reading(marker) as file:
            try:
                header = json.loads(file.read(1 << 16))
                is_ours, is_newer = header["kind"] == "april_bp sweep", header["version"] > VERSION
            except (ValueError, KeyError, TypeError, RecursionError):
                is_ours = is_newer = False
        if not is_ours:
            raise FormatError(f"{marker} is damaged, or another program wrote it")
        if is_newer:
            raise FormatError(
                f"{self.path} has sweep format {header['version']}, but this april_bp reads "
                f"formats up to {VERSION}; upgrade april_bp"
            )
        return recipe_of(header, marker)

    @contextmanager
    def claimed(self, recipe_version: int) -> Iterator[None]:
        with claimed(self.path):
            recipe = recipe_entry(self.check() or recipe_version)
            for name in (MARKER, RESULTS, REPORT, MODEL):
                remove_leftovers(self.path / name)
            header = {"kind": "april_bp sweep", "version": VERSION, **recipe}
            write_atomically(self.path / MARKER, f"{json.dumps(header)}\n".encode())
            try:
                for name in (TRIALS, CHECKPOINTS):
                    (self.path / name).mkdir(exist_ok=True)
                for leftover in (self.path / TRIALS).glob(".*.safetensors.????????.tmp"):
                    leftover.unlink()
            except OSError as error:
                raise StorageError(f"cannot write {error.filename}: {error.strerror}") from error
            try:
                yield
            finally:
                with suppress(OSError):
                    self.checkpoints.rmdir()  # if it is empty

    def store(self, outcome: Outcome) -> None:
        trial = outcome.trial
        version = parse_topology(trial.settings["topology"]).format_version
        findings = {name: getattr(trial, name) for name in FINDINGS}
        contents = {"id": trial.id, "settings": trial.settings, "findings": findings}
        save_tensors(self._file(trial.id), "trial", version, outcome.arrays, contents)
        if not outcome.may_pass_later:
            shutil.rmtree(self.checkpoints / trial.id, ignore_errors=True)

    def load(self, job: Job) -> Outcome | None:
        """Return a job's stored outcome. A damaged one counts as none, and so is trained again."""
        if not self._file(job.id).exists():
            return None
        try:
            arrays, contents = load_tensors(self._file(job.id), "trial", NEWEST_VERSION)
            trial = Trial(contents["id"], job.values | job.point, **contents["findings"])
        except (FormatError, KeyError, TypeError):
            return None
        return Outcome(trial, arrays) if trial.id == job.id and trial.status in STATUSES else None

    def is_settled(self, job: Job) -> bool:
        """A divergence would only repeat itself, but a failure may have been the machine's."""
        outcome = self.load(job)
        return outcome is not None and outcome.trial.status != FAILED

    def _file(self, trial_id: str) -> Path:
        return self.path / TRIALS / f"{trial_id}.safetensors"
