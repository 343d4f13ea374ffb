"""DataFile: what every reader is given. A file as bytes or as text, and the user's options."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from april_bp.core.errors import FormatError

from .compression import inflated
from .options import ReadOptions

MAX_LINE = 1 << 22  # characters
SAMPLE = 1 << 16  # bytes, from which the encoding is found
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949, 950)),
)
# "España" is as likely in cp1250, and "m²" in cp874. On so few words the commonest should win.
PRIOR: dict[str | None, float] = {"cp1252": 0.01}


class TextSize(NamedTuple):
    lines: int
    characters: int


@dataclass
class DataFile:
    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)
    expected: Sequence[str] = ()  # names that the columns may have
    notes: list[str] = field(default_factory=list)

    @cached_property
    def start(self) -> bytes:
        with inflated(self.path) as file:
            return file.read(64)

    @cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        import chardet

        sample = self._lines_beyond_ascii()
        guesses = chardet.detect_all(
            sample, ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False
        )
        found = max(guesses, key=lambda g: g["confidence"] + PRIOR.get(g["encoding"], 0))[
            "encoding"
        ]
        if found is None:
            raise FormatError(
                f"{self.path} holds zero bytes or control codes, so it is not text, nor another "
                "kind of file that april_bp reads; if it is text, name its encoding with --encoding"
            )
        if not found.startswith("utf"):
            self.notes.append(f"{self.path}: not UTF-8, so read as {found} (see --encoding)")
        return found

    @cached_property
    def size(self) -> TextSize:
        """Measure the text. This also checks all of it, before anything parses it."""
        lines, characters, unfinished = 1, 0, 0
        with self._decoded("surrogateescape") as text:
            while block := text.read(MAX_LINE):
                if unfinished + (block.find("\n") + 1 or len(block) + 1) - 1 > MAX_LINE:
                    raise self.error(lines, f"it is longer than {MAX_LINE:,} characters, the limit")
                if (at := _first_fault(block)) >= 0:
                    cause = "a zero byte, so " * (block[at] == "\0")
                    raise self.error(
                        lines + block.count("\n", 0, at),
                        f"{cause}this is not {self.encoding} text; mend the line, or name the "
                        "file's encoding with --encoding",
                    )
                lines, characters = lines + block.count("\n"), characters + len(block)
                last_end = block.rfind("\n")
                unfinished = len(block) - last_end - 1 + (unfinished if last_end < 0 else 0)
        return TextSize(lines, characters)

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[TextIO]:
        """Read the text without its byte-order mark. Lines end as `open` ends them."""
        _ = self.size
        with self._decoded("strict", newline) as text:
            yield text

    def first_lines(self, count: int, comments: str) -> list[str]:
        """Return the first lines that are not blank and start with none of `comments`."""
        with self.text() as text:
            lines = (line for line in map(str.strip, text) if line and line[0] not in comments)
            return list(islice(lines, count))

    def error(self, line: int, problem: str) -> FormatError:
        return FormatError(f"{self.path}, line {line}: {problem}")

    @contextmanager
    def _decoded(self, errors: str, newline: str | None = None) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with (
                inflated(self.path) as file,
                io.TextIOWrapper(file, encoding, errors, newline) as text,
            ):
                yield text
        except UnicodeError as error:
            raise FormatError(f"{self.path} is not {self.encoding} text; see --encoding") from error

    def _lines_beyond_ascii(self) -> bytes:
        """They alone tell encodings apart, and the first may follow millions of others."""
        sample = bytearray()
        with inflated(self.path) as file:
            while len(sample) < SAMPLE and (block := file.read(SAMPLE) + file.readline(MAX_LINE)):
                if not _is_ascii(block):
                    lines = block.splitlines(keepends=True)
                    sample += b"".join(line for line in lines if not _is_ascii(line))
        return bytes(sample)


def _is_ascii(content: bytes) -> bool:
    return content.isascii() and b"\0" not in content


def _first_fault(text: str) -> int:
    """Return the place of a zero, or of a byte that could not be decoded; or -1."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return text.find("\0")
