"""scikit-learn's MLPClassifier and MLPRegressor, trained by april_bp."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("april_bp.sklearn needs scikit-learn: pip install 'april_bp[sklearn]'")

from april_bp.sklearn.classifier import MLPClassifier
from april_bp.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
