"""Result files, and the description of the machine that goes into them."""

import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import april_bp as ab

FORMAT_VERSION = 1
DEFAULT_FOLDER = Path(__file__).parents[1] / "results"
PACKAGES = ("numpy", "scipy", "mkl", "cupy-cuda12x", "cupy-cuda13x", "scikit-learn", "torch", "jax")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return " ".join(re.sub(r"\((R|TM)\)|Processor|CPU|@", "", found[1]).split())
    return platform.processor() or platform.machine()


def describe_machine(on_gpu: bool) -> dict[str, Any]:
    """Return the hardware and versions, with a `name` that tells machines apart."""
    versions = {"python": platform.python_version(), "april_bp": ab.__version__}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    name = processor = f"{_processor()}, {core_count()} cores"
    if on_gpu:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        try:
            line = subprocess.check_output(query, text=True).splitlines()[0]
        except (OSError, subprocess.CalledProcessError, IndexError) as error:
            raise SystemExit(f"nvidia-smi finds no GPU: {error}") from error
        name, versions["NVIDIA driver"] = line.rsplit(", ", 1)
    return {"name": name, "processor": processor, "versions": versions}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def read(path: Path) -> dict[str, Any]:
    """Return a result file's contents, or those of a new one."""
    if not path.exists():
        return {"format_version": FORMAT_VERSION}
    try:
        contents = json.loads(path.read_bytes())
    except ValueError as error:
        raise SystemExit(f"{path} is damaged: {error}") from error
    if not isinstance(contents, dict) or contents.get("format_version") != FORMAT_VERSION:
        raise SystemExit(f"{path} is not a result file of version {FORMAT_VERSION}")
    return contents


def write(path: Path, contents: dict[str, Any]) -> None:
    """Replace the file whole, so that a run that is cut short leaves what it had measured."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(_json(contents) + "\n")
    partial.replace(path)


def _json(value: Any, indent: str = "") -> str:
    """Write each innermost record on one line, so that a change reads well in a diff."""
    children = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    )
    if not any(isinstance(child, dict) for child in children):
        return json.dumps(value, allow_nan=False)
    inner = indent + " "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _json(child, inner) for child in value) + f"\n{indent}]"
    lines = [f"{inner}{json.dumps(key)}: {_json(child, inner)}" for key, child in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def markdown_table(rows: list[list[str]]) -> str:
    """The first row is the header. All columns but the first hold figures."""
    rule = ["---", *["--:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def versions_line(machine: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
