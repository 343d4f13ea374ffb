"""MNIST and Fashion-MNIST: four IDX files, found in a local folder or downloaded."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from april_bp.backends.memory import HostArray
from april_bp.core.errors import FormatError, StorageError

from .dataset import Dataset
from .readers.idx import pixel_fractions, read_idx
from .source import Splits

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
VALIDATION_SHARE = 6  # the last sixth of the training file: 10,000 of 60,000 rows
TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Publication:
    """Where a set is published, and the MD5 of each of FILES."""

    name: str
    addresses: tuple[str, ...]
    download_md5: tuple[str, ...]
    content_md5: tuple[str, ...]  # after decompression, because local copies are gzipped anew


MNIST = Publication(
    "mnist",
    (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    download_md5=(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    content_md5=(
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ),
)
FASHION_MNIST = Publication(
    "fashion-mnist",
    (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    download_md5=(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    content_md5=(
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
)


def load_published(publication: Publication, root: Path) -> Splits:
    folder = root / publication.name
    if not os.path.isdir(folder) and all(_local_copy(root, name) for name in FILES):
        folder = root  # the user named the set's own folder
    paths = [_local_copy(folder, name) or _download(publication, folder, name) for name in FILES]
    images, labels = _read_pair(publication, paths, first=0)
    cut = len(images) - len(images) // VALIDATION_SHARE
    return Splits(
        Dataset(images[:cut], labels[:cut]),
        Dataset(images[cut:], labels[cut:]),
        Dataset(*_read_pair(publication, paths, first=2)),
    )


def _read_pair(
    publication: Publication, paths: list[Path], first: int
) -> tuple[HostArray, HostArray]:
    images, labels = (_read_checked(publication, paths, index) for index in (first, first + 1))
    return pixel_fractions(images), labels.astype("int64")


def _read_checked(publication: Publication, paths: list[Path], index: int) -> HostArray:
    array = read_idx(paths[index])
    # The header follows from the array, which saves inflating the file a second time.
    header = bytes([0, 0, 8, array.ndim]) + b"".join(size.to_bytes(4) for size in array.shape)
    digest = hashlib.md5(header, usedforsecurity=False)
    digest.update(array.data)
    if digest.hexdigest() != publication.content_md5[index]:
        raise FormatError(
            f"{paths[index]} is not {publication.name}'s {FILES[index]}: its checksum differs. "
            "Replace it, or delete it to have it downloaded"
        )
    return array


def _local_copy(folder: Path, name: str) -> Path | None:
    spellings = (name, name.replace("-idx", ".idx"))
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in ("", ".gz"))
    return next(filter(os.path.isfile, paths), None)


def _download(publication: Publication, folder: Path, name: str) -> Path:
    import pooch

    mirror = os.environ.get("APRIL_BP_MIRROR", "").rstrip("/")
    addresses = (f"{mirror}/{publication.name}/",) if mirror else publication.addresses
    checksum = f"md5:{publication.download_md5[FILES.index(name)]}"
    failures = []
    for address in addresses:
        try:
            downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
            url = f"{address}{name}.gz"
            return Path(pooch.retrieve(url, checksum, f"{name}.gz", folder, downloader=downloader))
        except (OSError, ValueError) as error:
            failures.append(f"{address}: {_cause(error)}")
    absent = [f"{file}.gz" for file in FILES if not _local_copy(folder, file)]
    raise StorageError(
        f"{publication.name} is not in {folder}, and its download failed ({'; '.join(failures)}). "
        f"Put {', '.join(absent)} into that folder, or name a folder that holds "
        f"{publication.name}/ with --data-dir, root= or APRIL_BP_DATA"
    )


def _cause(error: OSError | ValueError) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP status {error.response.status_code}"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "no connection"
    return str(error) if isinstance(error, OSError) else "the checksum differs"
