"""Writes a model as an ONNX graph: from raw columns, through the net, to labels or values.

Inputs: `numbers`, (rows, number columns) float64 with NaN for missing, and `categories`,
(rows, category columns) strings with "" for missing. A model of ids, or a bare one, takes
`inputs`, float32, and if it is recurrent perhaps `lengths`.
Outputs: `prediction`, and for a classifier `probabilities`.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from april_bp.core.errors import BackendError, TooLargeError
from april_bp.datasets.readers.missing import MISSING_TEXTS, numeric_marks
from april_bp.datasets.tables.bins import Bins
from april_bp.datasets.tables.cycles import Cycle, cycle
from april_bp.datasets.tables.features import (
    LINEAR_LIMIT,
    Category,
    EmbeddedCategory,
    Feature,
    Id,
    Number,
    match_levels,
)
from april_bp.datasets.tables.preprocessing import Preprocessing
from april_bp.datasets.tables.targets import Classes, Flags, Values
from april_bp.nn.network import MLP

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise BackendError("exporting needs the onnx package: pip install onnx") from error

OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
MAX_PARAMETERS = 500_000_000  # an ONNX file is one protocol buffer, of under 2 GiB


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.lengths = ""

    def add(self, operator: str, *inputs: str, result: int = 0, **attributes: Any) -> str:
        """Append a node, and return the name of its result, or of that one among several."""
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [""] * result + [name], **attributes))
        return name

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def column(self, matrix: str, index: int | list[int]) -> str:
        """Return (rows,), or (rows, 1) for an index in a list."""
        return self.add("Gather", matrix, self.constant(index, np.int64), axis=1)

    def input(self, name: str, kind: int, *widths: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *widths]))
        return name

    def output(self, name: str, result: str, kind: int, *widths: int) -> None:
        self.nodes.append(helper.make_node("Identity", [result], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *widths]))


def onnx_bytes(net: MLP, preprocessing: Preprocessing) -> bytes:
    topology, graph, features = net._topology, _Graph(), preprocessing.features
    if topology.parameter_count > MAX_PARAMETERS:
        raise TooLargeError(f"an ONNX file holds at most {MAX_PARAMETERS:,} parameters")
    if topology.is_recurrent:
        values = _sequences(graph, topology.inputs)
    elif features is None or isinstance(features[0], Id):
        values = graph.input("inputs", TensorProto.FLOAT, topology.inputs)
    else:
        values = _encode(graph, features, preprocessing)
    with net._parameters.held() as block:
        for layer, weights in zip(topology.layers, topology.split(block.read()), strict=True):
            values = layer.to_onnx(graph, weights, values)
    if isinstance(preprocessing.target, Classes):
        _answer_classes(graph, values, preprocessing.target, topology.outputs)
    elif isinstance(preprocessing.target, Flags):
        _answer_flags(graph, values, preprocessing.target)
    else:
        _answer_values(graph, values, preprocessing.target)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "april_bp", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="april_bp",
    )
    about = {
        "numbers": [each.name for each in features or () if isinstance(each, Number)],
        "categories": [each.name for each in features or () if isinstance(each, Category)],
        "ids": [each.name for each in features or () if isinstance(each, Id)],
        "labels": getattr(preprocessing.target, "labels", []),
        "targets": preprocessing.target.columns,
    }
    helper.set_model_props(model, {name: json.dumps(texts) for name, texts in about.items()})
    return bytes(model.SerializeToString())


def _sequences(graph: _Graph, channels: int) -> str:
    """Return the (steps, rows, channels) inputs. `lengths` has a default, which means all steps."""
    inputs = graph.input("inputs", TensorProto.FLOAT, "steps", channels)
    graph.inputs.append(helper.make_tensor_value_info("lengths", TensorProto.INT64, [None]))
    graph.constants.append(numpy_helper.from_array(np.array([2**31 - 1], np.int64), "lengths"))
    rows, steps = (graph.add("Shape", inputs, start=axis, end=axis + 1) for axis in (0, 1))
    lengths = graph.add("Expand", graph.add("Min", "lengths", steps), rows)
    graph.lengths = graph.add("Cast", lengths, to=TensorProto.INT32)
    return graph.add("Transpose", inputs, perm=[1, 0, 2])


def _encode(graph: _Graph, features: Sequence[Feature], preprocessing: Preprocessing) -> str:
    """Do what the features' `encode` does, and put the results into the features' order."""
    numbers = [feature for feature in features if isinstance(feature, Number)]
    categories = [feature for feature in features if isinstance(feature, Category)]
    parts, further = [], []
    if numbers:
        filled, is_present = _fill(graph, numbers, preprocessing.missing)
        parts.append(_scale(graph, filled, numbers))
        further = _further_inputs(graph, filled, is_present, numbers)
    if categories:
        texts = graph.input("categories", TensorProto.STRING, len(categories))
        for index, category in enumerate(categories):
            hot = _hot_inputs(category, preprocessing)
            parts.append(_encode_category(graph, graph.column(texts, index), category, hot))
    place = {feature.name: index for index, feature in enumerate(features)}
    owners = [place[each.name] for each in numbers]
    owners += [place[each.name] for each in categories for _ in range(each.width)]
    order = graph.constant(np.argsort(owners, kind="stable"), np.int64)
    first = graph.add("Gather", graph.add("Concat", *parts, axis=1), order, axis=1)
    if len((bins := Bins.of(features)).sources):
        centered = graph.add(
            "Sub", graph.column(first, bins.sources.tolist()), graph.constant(bins.middles)
        )
        crossed = graph.add("Div", centered, graph.constant(bins.widths))
        further.append(graph.add("Clip", crossed, graph.constant(-0.5), graph.constant(0.5)))
    return graph.add("Concat", first, *further, axis=1) if further else first


def _fill(graph: _Graph, numbers: list[Number], missing: Sequence[str]) -> tuple[str, str]:
    """Return the numbers with their gaps filled, and where there was none."""
    raw = graph.input("numbers", TensorProto.DOUBLE, len(numbers))
    is_present = graph.add("Equal", raw, raw)  # which NaN is not
    for mark in numeric_marks(missing):
        differs = graph.add("Not", graph.add("Equal", raw, graph.constant(mark, np.float64)))
        is_present = graph.add("And", is_present, differs)
    fills = graph.constant([each.fill for each in numbers], np.float64)
    return graph.add("Where", is_present, raw, fills), is_present


def _further_inputs(
    graph: _Graph, filled: str, is_present: str, numbers: list[Number]
) -> list[str]:
    further = []
    for index, number in enumerate(numbers):
        if number.has_flag:
            is_missing = graph.add("Not", graph.column(is_present, [index]))
            further.append(graph.add("Cast", is_missing, to=TensorProto.FLOAT))
        for name in number.cycles:
            further.append(_look_up(graph, graph.column(filled, index), cycle(name)))
    return further


def _scale(graph: _Graph, values: str, numbers: list[Number]) -> str:
    def double(values: Any) -> str:
        return graph.constant(values, np.float64)

    if any(each.bounds for each in numbers):
        lows, highs = zip(*(each.bounds or (-np.inf, np.inf) for each in numbers), strict=True)
        values = graph.add("Min", graph.add("Max", values, double(lows)), double(highs))
    centered = graph.add("Sub", values, double([each.center for each in numbers]))
    scaled = graph.add("Div", centered, double([each.scale for each in numbers]))
    # clip(s) + sign(s) * log(1 + |s - clip(s)|)
    near = graph.add("Clip", scaled, double(-LINEAR_LIMIT), double(LINEAR_LIMIT))
    excess = graph.add("Abs", graph.add("Sub", scaled, near))
    far = graph.add(
        "Mul", graph.add("Sign", scaled), graph.add("Log", graph.add("Add", excess, double(1)))
    )
    return graph.add("Cast", graph.add("Add", near, far), to=TensorProto.FLOAT)


def _look_up(graph: _Graph, seconds: str, each: Cycle) -> str:
    # Older runtimes lack Floor for doubles. Cast rounds towards 0, which is too high before 1970.
    steps = graph.add("Div", seconds, graph.constant(each.step, np.float64))
    whole = graph.add("Cast", steps, to=TensorProto.INT64)
    is_high = graph.add("Less", steps, graph.add("Cast", whole, to=TensorProto.DOUBLE))
    floor = graph.add("Sub", whole, graph.add("Cast", is_high, to=TensorProto.INT64))
    slots = graph.add("Mod", floor, graph.constant(len(each.table), np.int64))
    return graph.add("Gather", graph.constant(each.table), slots)


def _hot_inputs(category: Category, preprocessing: Preprocessing) -> dict[str, int]:
    """Map texts to their input. A graph cannot respell a text, so it lists the likely spellings."""
    marks = {"", *(preprocessing.missing or MISSING_TEXTS)}
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    cells = {case(level) for level in category.levels for case in cases}
    # A frame with gaps holds whole numbers as floats, and many programs write booleans as numbers.
    cells |= {"0", "1", *(level.removesuffix(".0") for level in category.levels)}
    cells |= {f"{cell}.0" for cell in cells if cell.lstrip("-").isdigit()}
    texts = sorted(cells.union(marks, (preprocessing.spellings or {}).get(category.name, ())))
    places = match_levels(category.levels, [text.strip() for text in texts]).tolist()
    hot = {text: place for text, place in zip(texts, places, strict=True) if place >= 0}
    return hot | {text: category.missing_input for text in texts if text.strip() in marks}


def _encode_category(graph: _Graph, column: str, category: Category, hot: dict[str, int]) -> str:
    chosen = graph.add(
        "LabelEncoder",
        column,
        domain="ai.onnx.ml",
        keys_strings=list(hot),
        values_int64s=list(hot.values()),
        default_int64=len(category.levels) if category.has_pool else -1,
    )
    chosen = graph.add("Unsqueeze", chosen, graph.constant([1], np.int64))
    if isinstance(category, EmbeddedCategory):
        ids = graph.add("Add", chosen, graph.constant(category.first_id, np.int64))
        return graph.add("Cast", ids, to=TensorProto.FLOAT)
    is_hot = graph.add("Equal", chosen, graph.constant(range(category.width), np.int64))
    return graph.add("Cast", is_hot, to=TensorProto.FLOAT)


def _answer_classes(graph: _Graph, outputs: str, classes: Classes, width: int) -> None:
    shares = graph.add(
        "Clip", outputs, graph.constant(np.finfo(np.float32).tiny), graph.constant(1)
    )
    if width == 1:
        outputs = shares = graph.add(
            "Concat", graph.add("Sub", graph.constant(1), shares), shares, axis=1
        )
    total = graph.add("ReduceSum", shares, graph.constant([1], np.int64))
    labels = classes.typed_labels()
    if labels.dtype == object:
        labels = np.array(classes.labels, object)
    shares = graph.add("Div", shares, total)
    if classes.thresholds:
        is_yes = graph.add("Greater", graph.column(shares, 1), graph.constant(*classes.thresholds))
        chosen = graph.add("Cast", is_yes, to=TensorProto.INT64)
    else:
        chosen = graph.add("ArgMax", outputs, axis=1, keepdims=0)
    answer = graph.add("Gather", graph.constant(labels, labels.dtype), chosen)
    graph.output("prediction", answer, helper.np_dtype_to_tensor_dtype(labels.dtype))
    graph.output("probabilities", shares, TensorProto.FLOAT, len(labels))


def _answer_flags(graph: _Graph, outputs: str, flags: Flags) -> None:
    labels, width = flags.typed_labels().reshape(-1), len(flags.columns)
    is_yes = graph.add("Greater", outputs, graph.constant(flags.thresholds or 0.5))
    nos = graph.constant(range(0, 2 * width, 2), np.int64)
    chosen = graph.add("Add", nos, graph.add("Cast", is_yes, to=TensorProto.INT64))
    answer = graph.add("Gather", graph.constant(labels, labels.dtype), chosen)
    graph.output("prediction", answer, helper.np_dtype_to_tensor_dtype(labels.dtype), width)
    shares = graph.add("Clip", outputs, graph.constant(0), graph.constant(1))
    graph.output("probabilities", shares, TensorProto.FLOAT, width)


def _answer_values(graph: _Graph, outputs: str, target: Values) -> None:
    wide = graph.add("Cast", outputs, to=TensorProto.DOUBLE)
    scaled = graph.add("Mul", wide, graph.constant(target.scales, np.float64))
    values = graph.add("Add", scaled, graph.constant(target.centers, np.float64))
    if len(target.scales) == 1:
        values = graph.add("Squeeze", values, graph.constant([1], np.int64))
        graph.output("prediction", values, TensorProto.DOUBLE)
    else:
        graph.output("prediction", values, TensorProto.DOUBLE, len(target.scales))
