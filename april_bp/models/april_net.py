"""Reads the .net files of APRIL up to 0.2. They are Lua text, which is parsed and never run."""

import math
import os
import re
from pathlib import Path

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core.errors import DataError, FormatError, SettingError
from april_bp.core.files import reading
from april_bp.core.machine import require_memory
from april_bp.nn.network import MLP
from april_bp.nn.topology import parse_topology

ALPHABET = bytes(code for code in range(33, 124) if chr(code) not in '"#-[\\]')  # base 85
_GAP = r"(?:\s|--[^\n]*+)*+"  # white space and Lua's comments
_START = re.compile(rf"{_GAP}return{_GAP}\{{")
_MATRIX = rf"matrix\.fromString{_GAP}\[\[([^\]]*+)\]\]{_GAP},?{_GAP}"
# Release 0.2 adds fields that only name its components.
_FIELDS = rf"""(?:(?:first_count|prefix){_GAP}={_GAP}(?:\d++|"[^"]*+"|'[^']*+'){_GAP},?{_GAP})*+"""
_WHOLE = re.compile(
    rf"{_START.pattern}{_GAP}{_FIELDS}[\"']([^\"']*+)[\"']{_GAP},{_GAP}"
    rf"{_FIELDS}{_MATRIX}{_FIELDS}(?:{_MATRIX})?{_FIELDS}\}}{_GAP}"
)
_LOG_OUTPUT = re.compile(r"\blog_(?=(?:softmax|logistic)\s*+$)")


def is_april_net(path: Path) -> bool:
    with reading(path) as file:
        return bool(_START.match(file.read(4096).decode("utf-8-sig", "replace")))


def read_april_net(path: Path) -> MLP:
    with reading(path) as file:
        require_memory(20 * os.fstat(file.fileno()).st_size, str(path))
        found = _WHOLE.fullmatch(file.read().decode("utf-8-sig", "replace"))
    if not found:
        raise FormatError(
            f"{path} is a cut or changed APRIL .net file: it must be `return {{`, a quoted "
            "topology, one or two `matrix.fromString[[ ... ]]`, and `}`"
        )
    try:
        # What APRIL calls tanh is tanh(x / 2). Its log outputs become the probabilities themselves.
        written = parse_topology(_LOG_OUTPUT.sub("", found[1]))
        topology = parse_topology(str(written).replace("tanh", "bipolar"))
        if topology.format_version > 1:
            raise DataError("APRIL has only dense layers")
        values = _matrix_values(found[2])  # a second matrix is the previous step's weights
        if len(values) != topology.parameter_count:
            raise DataError(
                f"its net has {topology.parameter_count:,} weights, but its matrix {len(values):,}"
            )
        # Layer by layer and neuron by neuron, the bias first.
        ends = np.cumsum([(layer.inputs + 1) * layer.outputs for layer in topology.layers])
        parts = zip(np.split(values, ends[:-1]), topology.layers, strict=True)
        neurons = [part.reshape(layer.outputs, -1) for part, layer in parts]
        net = MLP(str(topology))
        net.set_weights((rows[:, 1:].T, rows[:, 0]) for rows in neurons)
    except (DataError, SettingError) as error:
        raise FormatError(f"{path} is a damaged APRIL .net file: {error}") from error
    return net


def _matrix_values(text: str) -> HostArray:
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    words = re.sub(r"^(\w++)\s++row_major\b", r"\1", "\n".join(lines[1:])).split(maxsplit=1)
    if len(words) < 2 or not re.fullmatch(r"(?:[0-9]{1,12}+\s*+){1,16}", lines[0]):
        raise DataError("a matrix must have its dimensions, the word ascii or binary, and values")
    if words[0] not in ("ascii", "binary"):
        raise DataError(f"a matrix is ascii or binary, not {words[0][:20]!r}")
    values = _ascii_values(words[1]) if words[0] == "ascii" else _binary_values(words[1])
    if len(values) != (count := math.prod(map(int, lines[0].split()))):
        raise DataError(f"its matrix declares {count:,} values, but holds {len(values):,}")
    return values


def _ascii_values(text: str) -> HostArray:
    try:
        with np.errstate(over="ignore"):
            return np.array([float(word) for word in re.findall(r"[^\s,;]+", text)], np.float32)
    except ValueError as error:
        raise DataError(str(error)[:100]) from error


def _binary_values(text: str) -> HostArray:
    """Five base-85 digits, the most significant first, make the bits of each float32."""
    digit_of = np.full(256, -1, np.int64)
    digit_of[list(ALPHABET)] = np.arange(len(ALPHABET))
    digits = digit_of[np.frombuffer("".join(text.split()).encode(), np.uint8)]
    if len(digits) % 5 or (digits < 0).any():
        raise DataError("its binary values are not groups of five base-85 digits")
    bits = digits.reshape(-1, 5) @ 85 ** np.arange(4, -1, -1)
    if (bits >= 2**32).any():
        raise DataError("one of its binary values has more than 32 bits")
    return np.asarray(bits.astype(np.uint32).view(np.float32))
