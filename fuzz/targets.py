"""What is fuzzed: each parser with the samples that its inputs grow from. Add a new one here."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import edfio
import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import april_bp as ab
from april_bp.core.storage import METADATA_KEY, UNSEALED_KEYS
from april_bp.datasets.readers.images import image_files
from april_bp.nn.topology import parse_topology
from april_bp.runs.status import JOURNAL, STATUS, read_status, write_status
from april_bp.sweeps.folder import TRIALS, Folder
from april_bp.tasks import TASKS, prepare
from tests import DATA
from tests.nn.test_layers import CLASSES, IDS

TRIAL = next((DATA / "sweep-2" / TRIALS).iterdir())
LANGUAGE_MODEL = DATA / "language-model-v2.safetensors"


class Target(NamedTuple):
    parse: Callable[[bytes, Path], object]  # the input, and an empty folder
    samples: list[bytes]


def _table(name: str, *samples: bytes) -> Target:
    def parse(content: bytes, folder: Path) -> None:
        (folder / name).write_bytes(content)
        assert np.isfinite(prepare(folder / name).splits.train.x).all()

    return Target(parse, list(samples))


def _recordings(*samples: bytes) -> Target:
    def parse(content: bytes, folder: Path) -> None:
        (folder / "a.edf").write_bytes(content)
        ready = prepare(folder / "a.edf", {"task": "sequence"}, {"hidden": (8,)})
        assert np.isfinite(ready.splits.train.x).all()

    return Target(parse, list(samples))


def _edf() -> bytes:
    signals = [edfio.EdfSignal(np.arange(2.0 * rate), rate, label=str(rate)) for rate in (4, 2)]
    marks = [edfio.EdfAnnotation(0, 1, "p"), edfio.EdfAnnotation(1, None, "q")]
    return bytes(edfio.Edf(signals, annotations=marks).to_bytes())


def _series(content: bytes, folder: Path) -> None:
    (folder / "a.csv").write_bytes(content)
    prepared = prepare(folder / "a.csv", {"task": "forecast", "horizon": 1})
    assert np.isfinite(prepared.splits.train.x).all()


def _forecast(path: Path) -> None:
    days = [f"2025-01-{day:02}" for day in (6, 7, 8, 9, 10, 13, 14)]
    inputs = {"date": days, "shop": ["a"] * 7, "sky": ["sun"] * 7, "price": [1] * 7}
    ab.load(path).predict(inputs | {"sales": [1, 2, 3, 4, 5, None, None]}, backend="numpy")


def _april_net(content: bytes, folder: Path) -> None:
    (folder / "a.net").write_bytes(content)
    assert all(np.isfinite(w).all() for w, _ in ab.load(folder / "a.net").net.get_weights())


def _topology(content: bytes, folder: Path) -> None:
    topology = parse_topology(content.decode("utf-8", "replace"))
    assert parse_topology(str(topology)) == topology


def _metadata(stored: Path, use: Callable[[Path], object]) -> Target:
    """The input is the metadata of a stored file, without the checksum that would refuse it."""

    def parse(content: bytes, folder: Path) -> None:
        (folder / TRIALS).mkdir(exist_ok=True)
        path = folder / TRIALS / stored.name
        save_file(load_file(stored), path, {METADATA_KEY: content.decode("utf-8", "replace")})
        use(path)

    with safe_open(stored, "numpy") as file:
        header = json.loads(file.metadata()[METADATA_KEY])
    return Target(parse, [json.dumps({key: header[key] for key in sorted(UNSEALED_KEYS)}).encode()])


def _text(content: bytes, folder: Path) -> None:
    (folder / "text").write_bytes(content)
    model = ab.load(LANGUAGE_MODEL)
    TASKS["language"].write_answers(model, folder / "text", folder / "scores", backend="numpy")
    assert model.evaluate(folder / "text", backend="numpy").perplexity >= 1


def _image(content: bytes, folder: Path) -> None:
    (folder / "image").write_bytes(content)
    for page in image_files(folder / "image"):
        assert sorted(page.read()[0].shape) == sorted(page.shape)


def _saved(mode: str, form: str) -> bytes:
    exif = Image.Exif()
    exif[0x112] = 6  # on its side
    Image.new(mode, (3, 2)).save(file := io.BytesIO(), form, exif=exif, dpi=(300, 200))
    return file.getvalue()


def _predict(path: Path) -> None:
    ab.load(path).predict({"size": [12], "color": ["red"], "day": ["1970-01-02"]}, backend="numpy")


def _resume(path: Path) -> None:
    trainer = ab.Trainer(ab.MLP("2 inputs 12x2 embedding 3 softmax"), backend="numpy")
    trainer.fit(ab.Dataset(IDS, CLASSES), epochs=3, checkpoint=path, resume=True)


def _load_trial(path: Path) -> None:
    job: Any = SimpleNamespace(id=path.stem, values={}, point={})
    Folder(path.parents[1]).load(job)


def _status(content: bytes, folder: Path) -> None:
    (folder / JOURNAL).mkdir(exist_ok=True)
    (folder / STATUS).write_bytes(content)
    write_status(folder, status := read_status(folder))
    assert read_status(folder) == status


TARGETS = {
    "delimited": _table(
        "a.csv",
        b'Title\nid,size,day,y\n,kg,,\n01,"1,234.5",31/01/2024,p\n,,,\n02,$3,1:23:45,q\nTotal,,,\n',
        b"sep=;\r\n1;2,5;0\r\n3;-4e2;1\r\n5;NA;0\r\n",
        b"a,'b c'\n1,'p, q'\n?,'it\\'s'\n",
        b"# a b y\n1 2\t3\n4 5 6\n# end\n",
        b'"a" "y"\n"1" 2% "p q"\n"2" <3 "r"\n',
        "a\ty\n1\tKöln\n2\tRoma\n".encode("utf-16"),
    ),
    "idx": _table("a.idx", b"\0\0\x0b\x02\0\0\0\x02\0\0\0\x02" + bytes(range(8))),
    "fann": _table("a.train", b"3 2 2\r\n0.5 1\r\n0 1 2\n-3 1 0\n\n4\t5.25 0 1"),
    "snns": _table(
        "a.pat",
        b"SNNS pattern definition file V4.2\ngenerated at noon\nNo. of patterns : 2\n"
        b"No. of input units : 2\nNo. of output units : 1\nNo. of classes : 2\n"
        b"# first\n0.5 1 0 b\n2 -3 1 a\n",
    ),
    "edf": _recordings(_edf()),
    "ts": _recordings(
        b"# about\n@problemName a\n@classLabel true p q\n@data\n1,2:3,?:p\n5,6:7,8:q\n",
        b"@timeStamps true\n@targetLabel true\n@data\n(0:1,2),(1,3):0.5\n(0,4),(1,5):2.5\n",
    ),
    "arff": _table(
        "a.arff",
        b"% about\n@relation r\n@attribute 'a b' integer\n@attribute d date\n@attribute y {p,q}\n"
        b"@data\n1,2024-01-31,p\n?,'2024-02-01',q\n{0 3, 1 2024-02-02}\n",
    ),
    "libsvm": _table("a.svm", b"+1 1:0.5 3:2\n-1 qid:4 2:-1e1 # about\n-1\n"),
    "series": Target(
        _series,
        [
            header + b"".join(row % (n, n % 5) for n in range(10, 24))
            for header, row in (
                (b"date,y\n", b"2024-03-31T%d:00+01:00,%d\n"),
                (b"year,month,day,y\n", b"2024,May,%d,%d\n"),
                (b"date,hour,y\n", b"20240229,%d,%d\n"),
                (b"timestamp,y\n", b"2024022918%d,%d\n"),
                (b"date,time,y\n", b"45292,%d.00.00,%d\n"),
                (b"t,sky,y\n", b"%d,sun,%d\n"),
            )
        ],
    ),
    "forecast": _metadata(DATA / "forecast-model-v2.safetensors", _forecast),
    "net": Target(
        _april_net,
        [
            b'return {\n"1 inputs 2 log_softmax",\nmatrix.fromString[[%s]],\nfirst_count=1,\n}' % m
            for m in (b"4\nascii row_major\n1 2,3;4\n", b"1 4\nbinary\n" + b"!" * 20)
        ],
    ),
    "text": Target(
        _text, [b"<s> the cat </s>\n\na b\r\n", b"0||| a |0-1| ||| d: 1 LM0= -2 ||| 3\n"]
    ),
    "image": Target(_image, [_saved("LA", "PNG"), _saved("I;16", "TIFF"), _saved("L", "JPEG")]),
    "page-model": _metadata(
        DATA / "page-model-v2.safetensors", lambda path: ab.load(path).predict(np.eye(5))
    ),
    "status": Target(_status, [(DATA / "journal-1" / "status.json").read_bytes()]),
    "topology": Target(_topology, [b"4 inputs 50x8 embedding 6 tanh 3 softmax"]),
    "model": _metadata(DATA / "table-model-v1.safetensors", _predict),
    "checkpoint": _metadata(DATA / "checkpoint-v2.safetensors", _resume),
    "trial": _metadata(TRIAL, _load_trial),
}
