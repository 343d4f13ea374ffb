"""APRIL's notation for a net's shape: "784 inputs 256 tanh 10 softmax"."""

from april_bp.backends.formulas import OUTPUT_ACTIVATIONS
from april_bp.backends.plan import Layers
from april_bp.core import checks
from april_bp.core.errors import SettingError

EXAMPLE = "784 inputs 256 tanh 10 softmax"
MAX_WIDTH = 2**30


def parse_topology(text: str) -> Layers:
    """Read a topology, or say which word of it is wrong."""
    if not isinstance(text, str):
        raise SettingError(f"a topology is a string such as {EXAMPLE!r}, not {text!r}")
    try:
        return _parse(text.lower().split())
    except SettingError as error:
        raise SettingError(f"in the topology {text!r}: {error}") from None


def format_topology(layers: Layers) -> str:
    pairs = zip(layers.widths, ("inputs", *layers.activations), strict=True)
    return " ".join(f"{width} {name}" for width, name in pairs)


def _parse(words: list[str]) -> Layers:
    if len(words) < 2 or words[1] != "inputs":
        raise SettingError(f"it must start with a number and the word 'inputs', as in {EXAMPLE!r}")
    widths = tuple(_width(word) for word in words[::2])
    if len(words) % 2:
        raise SettingError(f"the last layer, of {words[-1]} units, has no activation")
    if len(words) == 2:
        raise SettingError(f"no layer follows the inputs, as two do in {EXAMPLE!r}")
    activations = tuple(checks.choice("activation", w, OUTPUT_ACTIVATIONS) for w in words[3::2])
    if "softmax" in activations[:-1]:
        raise SettingError("softmax can only be the last layer's activation")
    if activations[-1] == "softmax" and widths[-1] == 1:
        raise SettingError("softmax over one output is always 1; use '1 logistic' or '2 softmax'")
    return Layers(widths, activations)


def _width(word: str) -> int:
    if not (word.isascii() and word.isdigit() and len(word) < 20):
        raise SettingError(f"expected a layer's width, a whole number, but found {word!r}")
    if int(word) > MAX_WIDTH:
        raise SettingError(f"a layer of {int(word):,} units is too large for memory")
    return checks.whole_number("a layer's width", int(word), minimum=1)
