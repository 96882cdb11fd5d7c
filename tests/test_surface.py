"""What the package shows to programs, type checkers and the command line, and how it is layered."""

import ast
import inspect
import re
import typing
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.cli import convert, terminal
from tfrecord_mnist.sources import kinds

from helpers import run_command

PACKAGE = Path(tm.__file__).parent
# Each may import only from those before it.
LAYERS = [
    *("errors", "forking", "limits", "permutation", "parallel", "progress", "remote", "storage"),
    *(
        "format",
        "store",
        "images",
        "sources",
        "write",
        "read",
        "tfdata",
        "check",
        "exporting",
        "model",
        "cli",
    ),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in node.names:
                yield from re.findall(r"^tfrecord_mnist\.(\w+)", start + name.name)


def test_imports_point_up_the_layers():
    downward = [
        (str(path), other)
        for path in PACKAGE.rglob("*.py")
        if not (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for other in imported_layers(path)
        if LAYERS.index(other) > LAYERS.index(own)
    ]

    assert downward == []


@pytest.mark.parametrize("name", tm.__all__)
def test_every_public_name_says_what_it_is_returns_and_raises(name):
    public = getattr(tm, name)
    text = inspect.getdoc(public)

    assert text.splitlines()[0].endswith(".")
    if inspect.isfunction(public):
        assert "\nReturns:\n" in text and "\nRaises:\n" in text
        parameters = inspect.signature(public).parameters.values()
        assert [each for each in parameters if each.kind == each.VAR_KEYWORD] == []


def test_the_version_is_the_projects():
    assert f'version = "{tm.__version__}"' in (PACKAGE.parent / "pyproject.toml").read_text()


def test_the_type_checker_knows_every_public_name_and_no_other(tmp_path):
    names = [*tm.__all__, "__version__", "typo"]
    program = "import tfrecord_mnist as tm\n" + "".join(f"tm.{name}\n" for name in names)
    options = ["--follow-imports=silent", "--cache-dir", PACKAGE.parent / ".mypy_cache" / "surface"]
    (tmp_path / "program.py").write_text(program)

    said = run_command("mypy", *options, tmp_path / "program.py", cwd=PACKAGE.parent).stdout

    assert re.findall("error: (.*?)  ", said) == ['Module has no attribute "typo"']


def test_convert_has_a_keyword_for_every_option_of_every_kind_of_source():
    options = {
        key for kind in kinds.KINDS.values() for key in kind.open_source.__kwdefaults__ or ()
    }

    assert options <= inspect.signature(tm.convert).parameters.keys()
    assert tuple(kinds.KINDS) == get_args(kinds.SourceType)


def test_a_mistake_gets_one_line_and_a_bug_its_traceback(tmp_path, capsys, monkeypatch):
    assert convert.main(["--directory", str(tmp_path), "--num_shards", "0"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1

    monkeypatch.setattr(terminal, "settings", lambda flags: np.concatenate([]))
    with pytest.raises(ValueError, match="concatenate"):
        convert.main(["--directory", str(tmp_path)])


@pytest.mark.parametrize(
    ("use", "line"),
    [("import tfrecord_mnist.cli.main", 0), ("import tfrecord_mnist as tm; tm.Records", -1)],
)
def test_windows_is_told_to_use_wsl(use, line):
    windows = "sys.platform = 'win32'; sys.modules['fcntl'] = None; del os.register_at_fork"

    result = run_command("python", "-c", f"import logging, os, sys, numpy; {windows}; {use}")

    assert result.returncode == 1 and "WSL" in result.stderr.splitlines()[line]


@pytest.mark.parametrize("name", ["evaluate", "predict", "input_fn", "convert"])
def test_type_hints_can_be_read_at_run_time(name):
    assert "return" in typing.get_type_hints(getattr(tm, name))
