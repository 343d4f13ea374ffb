"""PageModel: a net that answers a scan with the clean page."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

import numpy as np

from april_bp.backends.memory import HostArray, MemoryBlock
from april_bp.core import checks
from april_bp.core.errors import DataError, SettingError
from april_bp.core.files import PathLike
from april_bp.datasets.patches import every_patch
from april_bp.datasets.readers.images import Grey
from april_bp.models.model import Model
from april_bp.nn.layers.dense import Dense
from april_bp.nn.network import MLP
from april_bp.tasks.clean.pages import ImageInMemory, Page, is_several, pages_of, pairs_of
from april_bp.tasks.clean.report import PageReport, measure
from april_bp.tasks.clean.view import MID_GREY, PLANES, View, boxes

TILE = (256, 1024)  # a few MB, and far more work than starting threads is


class PageModel(Model):
    """Its methods take an image's file, a folder, an array, a Pillow image, or a list of those."""

    _task, _report_type = "clean", PageReport

    def __init__(self, net: MLP, view: View) -> None:
        super().__init__(net)
        self._view, shape = view, net._topology
        is_dense = all(isinstance(layer, Dense) for layer in shape.layers)
        if (shape.inputs, shape.outputs) != (view.inputs, 1) or not is_dense:
            raise DataError(
                f"a window of {view.window} x {view.window} pixels in {PLANES} planes needs dense "
                f"layers with {view.inputs} inputs and 1 output, not {net.topology!r}; --hidden "
                "names the hidden layers alone"
            )

    def predict(
        self, data: Any, *, backend: str = "auto", black_and_white: bool = False, **reading: Any
    ) -> Any:
        """Return the (height, width) clean page, or for several a list, or for a stack a stack.

        An array of floats gives float32 from 0 to 1, and all else uint8.
        """
        _refuse_options(reading)
        checks.flag("black_and_white", black_and_white)
        answers = [
            _scaled_like(page, self._cleaned(page.read()[0], backend, black_and_white))
            for page in pages_of(data, "data")
        ]
        if not is_several(data) and len(answers) == 1:
            return answers[0]
        return np.stack(answers) if hasattr(data, "shape") else answers

    def evaluate(
        self,
        data: Any,
        target: Any = None,
        *,
        data_dir: PathLike | None = None,
        backend: str = "auto",
        **reading: Any,
    ) -> PageReport:
        """Measure the model on scans and their clean pages, which `data` may hold as a pair."""
        _refuse_options(reading)
        return measure(pairs_of(data, target), partial(self._cleaned, backend=backend), self._view)

    def export(self, path: PathLike) -> NoReturn:
        raise SettingError(
            "a model of pages cannot be written as ONNX; clean them with april-bp predict"
        )

    def _inputs(self, data: Any, reading: Mapping[str, Any]) -> NoReturn:
        raise SettingError("this model answers pages with pages, and has no rows; call predict")

    def _stored(self) -> dict[str, Any]:
        return {"view": asdict(self._view)}

    def _cleaned(self, scan: Grey, backend: str = "auto", black_and_white: bool = False) -> Grey:
        predict, side, dtype = self.net._predictor(scan, backend, up_to_logits=False)
        page, window = np.empty(scan.shape, np.uint8), self._view.window
        places = boxes(scan.shape, *TILE)
        for box, tile in zip(places, self._view.tiles(scan, places), strict=True):
            base = MemoryBlock.of(np.ascontiguousarray(tile, dtype))
            values = predict(every_patch(base, tile.shape, window).read(side))
            lines = np.pad(values[:, 0], (0, window - 1)).reshape(-1, tile.shape[1])
            shares = lines[:, : page[box].shape[1]].clip(0, 1)
            page[box] = np.rint(255 * shares)
        return (page >= MID_GREY) * np.uint8(255) if black_and_white else page


def _refuse_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if value is not None:
            raise SettingError(f"{name} is no option of a model that cleans pages")


def _scaled_like(page: Page, answer: Grey) -> HostArray:
    given = page.image if isinstance(page, ImageInMemory) else None
    is_float = isinstance(given, np.ndarray) and given.dtype.kind == "f"
    return answer / np.float32(255) if is_float else answer
