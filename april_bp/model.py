"""Model: a net with its preprocessing and labels, and the file that holds them."""

from typing import Any

from april_bp.backends.errors import AprilError, FormatError, SettingError
from april_bp.backends.memory import HostArray
from april_bp.datasets.files import PathLike
from april_bp.network import MLP
from april_bp.storage import load_tensors, save_tensors

FORMAT_VERSION = 1


class Model:
    def __init__(self, net: MLP, preprocessing: None = None) -> None:
        if not isinstance(net, MLP):
            raise SettingError(f"net must be an MLP, not {net!r}")
        self.net = net

    def predict(self, data: Any) -> HostArray:
        outputs = self.net.forward(data)
        return outputs.argmax(axis=1) if self.net.topology.endswith("softmax") else outputs

    def save(self, path: PathLike) -> None:
        tensors = {
            f"{letter}{layer}": values
            for layer, pair in enumerate(self.net.get_weights(), start=1)
            for letter, values in zip("Wb", pair, strict=True)
        }
        settings = {"topology": self.net.topology, "preprocessing": None}
        save_tensors(path, "model", FORMAT_VERSION, tensors, settings)


def load(path: PathLike) -> Model:
    tensors, settings = load_tensors(path, "model", FORMAT_VERSION)
    try:
        net = MLP(settings["topology"])
        net.set_weights(
            (tensors[f"W{n}"], tensors[f"b{n}"]) for n in range(1, len(tensors) // 2 + 1)
        )
    except (AprilError, KeyError) as error:
        raise FormatError(f"{path} is damaged: {error}") from error
    return Model(net)
