"""Learning-rate schedules, under their public names."""

from april_bp.training.schedules import Constant, Cosine, InverseScaling, Plateau, Step

__all__ = ["Constant", "Cosine", "InverseScaling", "Plateau", "Step"]
