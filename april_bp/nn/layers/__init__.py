"""The kinds of layer, by their word in a topology."""

from april_bp.backends.formulas import OUTPUT_ACTIVATIONS
from april_bp.nn.layers.base import Layer
from april_bp.nn.layers.dense import Dense
from april_bp.nn.layers.embedding import Embedding

LAYERS: dict[str, type[Layer]] = {
    **dict.fromkeys(OUTPUT_ACTIVATIONS, Dense),
    "embedding": Embedding,
}
