"""A page that needs no other file and no network. These functions take text and return markup."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template

from april_bp.core.terminal import printable

PAGE = Path(__file__).with_name("page.html")


def document(title: str, markup: str, *, has_script: bool = False) -> bytes:
    template = Template(PAGE.read_text(encoding="utf-8"))
    scripts = "'unsafe-inline'" if has_script else "'none'"
    return template.substitute(title=text(title), body=markup, scripts=scripts).encode(
        errors="backslashreplace"
    )


def text(words: str) -> str:
    return escape(printable(words))


def section(title: str, markup: str) -> str:
    return f"<section><h2>{text(title)}</h2>\n{markup}\n</section>"


def aside(words: str) -> str:
    return f'<p class="aside">{text(words)}</p>'


def preformatted(lines: str) -> str:
    return f"<pre>{text(lines)}</pre>"


def warnings(items: Iterable[str]) -> str:
    return f'<ul class="warnings">{"".join(f"<li>{text(item)}</li>" for item in items)}</ul>'


def picture(title: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<figure><h3>{text(title)}</h3><img alt="{text(title)}" src="{source}"></figure>'


def facts(rows: Iterable[Sequence[str]]) -> str:
    """Return a table without a header."""
    return _table([f"<td>{text(cell)}</td>" for cell in row] for row in rows)


def table(rows: Sequence[Sequence[str]], shades: Mapping[tuple[int, int], float] = {}) -> str:
    """Return a table of figures under a header. `shades` tints cells by (row, column), 0 to 1."""

    def cell(row: int, column: int) -> str:
        shade, words = shades.get((row, column)), text(rows[row][column])
        tint = f' style="background: rgb(31 119 180 / {0.6 * shade:.2f})"' if shade else ""
        return f"<td{tint}>{words}</td>" if row else f'<th scope="col">{words}</th>'

    columns = range(len(rows[0]))
    return _table(([cell(row, at) for at in columns] for row in range(len(rows))), "figures")


def bars(values: Mapping[str, float]) -> str:
    longest = max(*values.values(), 1e-300)
    return _table(
        [
            f"<td>{text(name)}</td><td>{value:.3g}</td>",
            f'<td class="bar"><div style="width: {max(0, value) / longest:.1%}"></div></td>',
        ]
        for name, value in values.items()
    )


def _table(rows: Iterable[Iterable[str]], kind: str = "") -> str:
    lines = "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return f'<div class="scroller"><table class="{kind}">\n{lines}\n</table></div>'
