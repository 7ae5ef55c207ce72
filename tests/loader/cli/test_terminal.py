import json
import sys

import pytest
from running import runflat

from runflat.cli.terminal import Terminal


def test_a_table_is_aligned_and_fits_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    Terminal(as_json=False).table(["step", "us"], [["Decode", "1,200"], ["RandomResizedCrop", "7"]])
    assert capsys.readouterr().out.splitlines() == [
        "  step            us",
        "  Decode       1,200",
        "  RandomResiz      7",
        "  edCrop",
    ]


@pytest.mark.parametrize(
    ("is_terminal", "variables", "printed"),
    [
        (True, {}, "\x1b[1;31mx\x1b[0m\n"),
        (True, {"NO_COLOR": "1"}, "x\n"),
        (True, {"TERM": "dumb"}, "x\n"),
        (False, {}, "x\n"),
    ],
)
def test_only_a_terminal_that_wants_colour_gets_it(capsys, monkeypatch, is_terminal, variables, printed):
    for name, value in ({"NO_COLOR": "", "TERM": "xterm"} | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    Terminal(as_json=False).say("x", "bold red")
    assert capsys.readouterr().out == printed


@pytest.mark.slow
def test_json_goes_to_a_file_while_errors_go_to_a_pipe(here):
    with open(here / "report.json", "w") as file:
        ended = runflat("check", here / "absent", "--json", stdout=file)
    assert "Traceback" not in ended.errors
    assert "absent" in json.loads((here / "report.json").read_text())["error"]["message"]
