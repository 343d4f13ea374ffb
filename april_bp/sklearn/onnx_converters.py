"""Has skl2onnx convert the estimators by its own converters of scikit-learn's."""

from copy import copy
from types import ModuleType, SimpleNamespace
from typing import Any

from april_bp.sklearn.classifier import MLPClassifier
from april_bp.sklearn.regressor import MLPRegressor

CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [True, False],
}


def register(skl2onnx: ModuleType) -> None:
    from skl2onnx.common import shape_calculator as shapes

    skl2onnx.update_registered_converter(
        MLPClassifier,
        "AprilMLPClassifier",
        shapes.calculate_linear_classifier_output_shapes,
        _convert_classifier,
        options=CLASSIFIER_OPTIONS,
    )
    skl2onnx.update_registered_converter(
        MLPRegressor,
        "AprilMLPRegressor",
        shapes.calculate_linear_regressor_output_shapes,
        _convert_regressor,
    )


def _convert_classifier(scope: Any, operator: Any, container: Any) -> None:
    from skl2onnx.operator_converters.multilayer_perceptron import convert_sklearn_mlp_classifier

    model = copy(operator.raw_operator)
    kind = "multilabel-indicator" if model._is_multi_label else "multiclass"
    model._label_binarizer = SimpleNamespace(y_type_=kind)  # the converter reads no more of it
    stand_in = copy(operator)
    stand_in.raw_operator = model
    convert_sklearn_mlp_classifier(scope, stand_in, container)


def _convert_regressor(scope: Any, operator: Any, container: Any) -> None:
    """skl2onnx knows no exp output, so it converts the net up to there."""
    from skl2onnx.operator_converters.multilayer_perceptron import convert_sklearn_mlp_regressor

    model, logits = copy(operator.raw_operator), scope.get_unique_variable_name("logits")
    ending = "Exp" if model.out_activation_ == "exp" else "Identity"
    model.out_activation_ = "identity"
    stand_in = SimpleNamespace(raw_operator=model, inputs=operator.inputs, output_full_names=logits)
    convert_sklearn_mlp_regressor(scope, stand_in, container)
    name = scope.get_unique_operator_name(ending)
    container.add_node(ending, logits, operator.output_full_names, name=name)
