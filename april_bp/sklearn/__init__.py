"""scikit-learn's MLPClassifier and MLPRegressor trained by april_bp, and estimators for frames."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("april_bp.sklearn needs scikit-learn: pip install 'april_bp[sklearn]'")

from wrapt import register_post_import_hook

from april_bp.sklearn import onnx_converters
from april_bp.sklearn.classifier import MLPClassifier
from april_bp.sklearn.regressor import MLPRegressor
from april_bp.sklearn.tables import TableClassifier, TableRegressor

# skl2onnx is slow to import, so this waits for whoever needs it, before or after us.
register_post_import_hook(onnx_converters.register, "skl2onnx")

__all__ = ["MLPClassifier", "MLPRegressor", "TableClassifier", "TableRegressor"]
