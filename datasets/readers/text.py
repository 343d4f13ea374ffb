"""TextFile: a file's encoding, found and checked before anything parses it."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from april_bp.core.errors import FormatError

from .compression import inflated

BLOCK = 1 << 22  # bytes or characters; a line may not be longer
SAMPLE = 1 << 16  # bytes of text outside ASCII, from which a code page is guessed
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # first, because it starts as UTF-16's mark does
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949, 950)] + ["gb18030"]


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.notes: list[str] = []
        declared = encoding or self._marked_encoding()
        self.encoding = declared or "utf-8"
        try:
            self.line_count = self._count_lines()
        except UnicodeError as error:
            if declared:
                raise self._undecodable() from error
            self.encoding = self._guess_code_page()
            try:
                self.line_count = self._count_lines()
            except UnicodeError as second:
                raise self._undecodable() from second
            self.notes.append(f"{path}: not UTF-8, so read as {self.encoding} (see --encoding)")

    @contextmanager
    def open(self, errors: str = "strict") -> Iterator[TextIO]:
        """Read the text without its byte-order mark, with every line ending in a line feed."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with inflated(self.path) as file, io.TextIOWrapper(file, encoding, errors) as text:
            yield text

    def _marked_encoding(self) -> str | None:
        with inflated(self.path) as file:
            start = file.read(256)
        for mark, encoding in MARKS:
            if start.startswith(mark):
                return encoding
        # Without a mark, UTF-16 shows in the zero byte beside each digit and separator.
        even, odd = start[0::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) // 8 and min(even, odd) <= max(even, odd) // 8:
            return "utf-16-le" if odd > even else "utf-16-be"
        return None

    def _count_lines(self) -> int:
        lines, self.characters = 1, 0
        with self.open() as text:
            while block := text.read(BLOCK):
                if "\0" in block:
                    line = lines + block.count("\n", 0, block.index("\0"))
                    raise FormatError(
                        f"{self.path}, line {line}: a zero byte, so this is not text, nor another "
                        "kind of file that april_bp reads"
                    )
                if len(block) == BLOCK and "\n" not in block:
                    raise FormatError(f"{self.path}, line {lines}: over {BLOCK:,} characters long")
                lines += block.count("\n")
                self.characters += len(block)
        return lines

    def _guess_code_page(self) -> str:
        from charset_normalizer import from_bytes

        sample = bytearray()
        with inflated(self.path) as file:
            while len(sample) < SAMPLE and (line := file.readline(BLOCK)):
                sample += b"" if line.isascii() else line
        # A few stray bytes in UTF-8 are damage. A code page would garble the rest of the text.
        lenient = sample.decode("utf-8", "replace")
        if len(re.findall(r"[^\x00-\x7f\ufffd]", lenient)) > 2 * lenient.count("\ufffd"):
            raise self._undecodable()
        guesses = from_bytes(bytes(sample), cp_isolation=CODE_PAGES)
        best = guesses.best()
        # Latin code pages differ in few letters. The commonest wins unless its text is messier.
        if best is None or any(
            "cp1252" in guess.could_be_from_charset and guess.chaos <= best.chaos + 0.02
            for guess in guesses
        ):
            return "cp1252"
        return str(best.encoding)

    def _undecodable(self) -> FormatError:
        where = ""
        try:
            with self.open(errors="replace") as text:
                lines = (number for number, line in enumerate(text, start=1) if "\ufffd" in line)
                where = f", line {next(lines, 1)}"
        except UnicodeError:  # some codecs refuse a file as a whole
            pass
        return FormatError(
            f"{self.path}{where}: this is not {self.encoding} text; mend the line, or name the "
            "file's encoding with --encoding"
        )
