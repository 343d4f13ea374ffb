"""The kinds of layer, by their word in a topology."""

from april_bp.backends.formulas import OUTPUT_ACTIVATIONS
from april_bp.backends.recurrence import GATES
from april_bp.nn.layers.base import Layer
from april_bp.nn.layers.dense import Dense
from april_bp.nn.layers.embedding import Embedding
from april_bp.nn.layers.recurrent import Recurrent
from april_bp.nn.layers.tied import Tied

LAYERS: dict[str, type[Layer]] = {
    **dict.fromkeys(OUTPUT_ACTIVATIONS, Dense),
    "embedding": Embedding,
    **dict.fromkeys(GATES, Recurrent),
    "tied": Tied,
}
