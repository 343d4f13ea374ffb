"""SequenceModel: a net, with what it needs to read new recordings as training read its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, DataWarning, SettingError
from april_bp.core.files import PathLike
from april_bp.core.terminal import warn
from april_bp.datasets import Dataset
from april_bp.datasets.readers.recordings import Recordings
from april_bp.datasets.source import Source
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.models.held_out import HeldOut
from april_bp.models.model import Model, _read_options, check_ends, model_with
from april_bp.nn.network import MLP
from april_bp.tasks.answers import as_texts
from april_bp.tasks.sequence import labels
from april_bp.tasks.sequence.encoding import Encoder, Steps
from april_bp.tasks.sequence.reading import Layout, read
from april_bp.tasks.sequence.report import SequenceReport
from april_bp.tasks.table.predictions import answer_columns


class SequenceModel(Model):
    """Its methods take recordings in any form that `train` does, and answer for each."""

    _task = "sequence"
    _report_type = SequenceReport

    def __init__(self, net: MLP, preprocessing: Preprocessing, layout: Layout, encoder: Encoder):
        super().__init__(net)
        check_ends(net._topology, preprocessing)
        self._given = self._preprocessing = preprocessing
        self._layout, self._encoder = layout, encoder

    @property
    def columns(self) -> list[str] | None:
        """The names of the channels that it reads, if training's had names."""
        return None if self._layout.channels is None else list(self._layout.channels)

    def evaluate(
        self, data: Any, *, data_dir: PathLike | None = None, backend: str = "auto", **reading: Any
    ) -> SequenceReport:
        return SequenceReport._of(super().evaluate(data, backend=backend, **reading))

    def export(self, path: PathLike) -> None:
        """Write a recurrent net that takes recordings in their own units."""
        if self._encoder.front != Steps(pool=1):
            raise SettingError(
                "ONNX export of a model for recordings needs a recurrent --topology and --pool 1; "
                "ab.Model(model.net).export(path) writes this net alone, for model.transform(data)"
            )
        # ((x - centers) / scales) @ W + b = x @ (W / scales) + (b - centers @ (W / scales))
        scaling, net = self._encoder.scaling, MLP(self.net.topology)
        (weights, bias), *others = self.net.get_weights()
        weights = weights / np.array(scaling.scales)[:, None]
        net.set_weights([(weights, bias - scaling.centers @ weights), *others])
        model_with(net, self._preprocessing).export(path)

    def _stored(self) -> dict[str, Any]:
        own = {"layout": asdict(self._layout), "encoder": self._encoder.to_json()}
        return super()._stored() | own

    @classmethod
    def _restored(cls, net: MLP, stored: Mapping[str, Any]) -> SequenceModel:
        layout, encoder = Layout(**stored["layout"]), Encoder.from_json(stored["encoder"])
        return cls(net, Preprocessing.from_json(stored), layout, encoder)

    def _read(self, data: Any, reading: Mapping[str, Any]) -> Recordings:
        return read(data, self._layout, _read_options(reading), self._encoder.steps[1], "new")[0]

    def _labelled(
        self, data: Any, data_dir: PathLike | None, backend: str, reading: Mapping[str, Any]
    ) -> tuple[HeldOut, list[str]]:
        if isinstance(data, Source):
            return super()._labelled(data, data_dir, backend, reading)
        found = self._read(data, reading)
        rows = self._encoder.dataset(found, labels.read_answers(found, self._preprocessing.target))
        return HeldOut([(self.net, rows)], backend), found.notes

    def _unlabelled(self, found: Recordings) -> Dataset:
        return self._encoder.dataset(found, np.zeros(len(found.series)))

    def _inputs(self, data: Any, reading: Mapping[str, Any]) -> Any:
        if isinstance(data, Source):
            return data
        inputs = self._unlabelled(found := self._read(data, reading))
        for surprise in found.surprises:
            warn(surprise, DataWarning)
        return inputs

    def _answer_columns(
        self,
        file: Path,
        *,
        keep: Sequence[str] | None = None,
        backend: str,
        coverage: float | None = None,
        **reading: Any,
    ) -> tuple[dict[str, HostArray], list[str]]:
        """What is cut from EDF files is always told by its file and onset."""
        found = self._read(file, reading)
        kept = ["file", "onset"] * ("onset" in found.facts) + list(map(found.find, keep or ()))
        outputs = self.net.forward(self._unlabelled(found), backend)
        answers = answer_columns(self, outputs, coverage)
        if clashes := [name for name in kept if name in answers]:
            raise DataError(f"cannot keep {clashes[0]!r}: the answers have that name")
        return {name: as_texts(found.facts[name]) for name in kept} | answers, found.notes
