"""Escape codes in labels and file names reach the terminal as text, and files as they are."""

import io
from contextlib import redirect_stdout

import pytest

import april_bp as ab
from april_bp.cli.app import main
from april_bp.cli.output import print_table
from april_bp.core.terminal import printable
from tests.command_line import april_bp

CODE, SHOWN = "\x1b]0;x\x07\x9b", r"\x1b]0;x\x07\x9b"


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def test_only_what_steers_a_terminal_is_spelled_out():
    assert printable("é 日本\u200d\xa0\\\n") == "é 日本\u200d\xa0\\\n"
    assert printable("\r\n\u202e\udcff", keep="") == r"\r\n\u202e\udcff"


def test_every_command_shows_them_as_text(tmp_path):
    table, run = tmp_path / f"{CODE}.csv", tmp_path / CODE
    rows = (f"{n % 7}.5,{CODE}{n % 2}\n" for n in range(60))
    table.write_text(f"x{CODE},y{CODE}\n{''.join(rows)}", "utf-8")
    model = run / "model.safetensors"
    for command in (
        ["train", table, "--test", table, "--epochs", 1, "--out", run],
        ["evaluate", model, table],
        ["export", model, run / "model.onnx"],
        ["train", run / "absent.csv"],
    ):
        outcome = april_bp(*command)
        assert outcome.status == (command[1] == run / "absent.csv"), outcome.err
        assert SHOWN in outcome.out + outcome.err
        assert not set("\x1b\x07\x9b") & set(outcome.out + outcome.err)

    assert f"\n{CODE}" in april_bp("predict", model, table).out  # a pipe gets the labels themselves
    with redirect_stdout(io.TextIOWrapper(Terminal())) as terminal, pytest.raises(SystemExit):
        main(["predict", str(model), str(table)])
    assert f"\n{SHOWN}".encode() in terminal.buffer.getvalue()
    assert b"\x1b" not in terminal.buffer.getvalue()


def test_so_do_tables_and_tracebacks(capsys):
    print_table([CODE], [[CODE]])
    assert capsys.readouterr().out.count(SHOWN) == 2
    with pytest.raises(ab.AprilError) as caught:
        ab.load(CODE)
    assert SHOWN in str(caught.value)
