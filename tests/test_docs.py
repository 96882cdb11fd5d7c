"""The documented examples run, the links lead somewhere, and the API reference is current."""

import csv
import importlib.util
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist.cli import convert, main, terminal

from helpers import run_command, tinted_photo

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", ROOT / "examples" / "README.md"]
PAGES += sorted((ROOT / "docs").glob("*.md"))
# A comment right above an example says what it needs, and keeps it from this pattern.
EXAMPLE = re.compile(r"(?<!-->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ |tools/run )?((?:convert_to_tfrecords|tfrecord_mnist) .*)", re.M)
CLASSES = ["cat", "coffee", "rocket"]


def name_of(page):
    return str(page.relative_to(ROOT))


def commands_in(page):
    blocks = re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    lines = COMMAND.findall("".join(blocks).replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


def call(program, *arguments):
    return {"convert_to_tfrecords": convert, "tfrecord_mnist": main}[program].main(arguments)


def write_photos(count):
    for channel, name in enumerate(CLASSES):
        for number in range(count):
            tinted_photo(Path("photos", name, f"{number}.jpg"), channel)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text()) and p != TUTORIAL], ids=name_of
)
def test_the_python_examples_run(page, tmp_path, mnist, few_digits):
    examples = EXAMPLE.findall(page.read_text())
    trains = re.search(r"\.(fit|train)\(", "".join(examples))
    shutil.copytree(few_digits if trains else mnist, tmp_path / "data")
    write_photos(1)
    names = {"tm": tm}
    for code in examples:
        code = code.replace("fit(train,", "fit(train.take(1),")  # A step shows that it works.
        exec(compile(code.replace("/tmp/", f"{tmp_path}/"), page.name, "exec"), names)


def test_the_tutorial_goes_from_photos_to_the_right_answers(capsys):
    write_photos(20)
    for channel, name in enumerate(CLASSES):
        tinted_photo(Path("new", f"{name}.jpg"), channel)

    for command in commands_in(TUTORIAL):
        quick = ["--image_size=8", "--steps=20"] if command[1] == "train" else []
        assert call(*command, *quick) == 0
    exec(compile("".join(EXAMPLE.findall(TUTORIAL.read_text())), TUTORIAL.name, "exec"), {})

    said = capsys.readouterr().out
    shown = re.findall(r"```text\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    assert shown and [text for text in shown if text not in said] == []
    assert re.findall(r"new/(\w+)\.jpg (\w+) \d+%", said) == [(name, name) for name in CLASSES]
    with open("answers.csv", newline="", encoding="utf-8-sig") as file:
        assert [row["class"] for row in csv.DictReader(file)] == CLASSES
    for picture in ("preview.png", "mistakes.png"):
        with Image.open(picture) as image:
            assert image.format == "PNG"


# What pytorch.md leaves to its reader, and then a check on each of its examples.
BEFORE_PYTORCH = """
import torch, tfrecord_mnist as tm
torch.manual_seed(0)
layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3)
model, augment = torch.nn.Sequential(*layers), lambda image: image[:8, :8].copy()
optimizer = torch.optim.SGD(model.parameters(), 1.0)
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
"""
AFTER_PYTORCH = [
    "assert model(images).argmax(1).tolist() == labels.tolist()",
    "assert [images.shape for images, _ in loader] == [(6, 224, 224, 3)]",
    "[(images, labels)] = loader; print(*images.shape, *sorted(labels.tolist()))",
]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the torch extra")
def test_the_pytorch_examples_run():
    write_photos(2)
    tm.convert("data", "photos", validation_size=0, max_side=512)
    text = (ROOT / "docs" / "pytorch.md").read_text().replace("range(90)", "range(10)")
    examples = re.findall(r"<!-- Needs PyTorch. -->\n```python\n(.*?)```", text, re.DOTALL)
    program = "\n".join(code + check for code, check in zip(examples, AFTER_PYTORCH, strict=True))

    done = run_command("python", "-c", BEFORE_PYTORCH + program, env={"GLOO_SOCKET_IFNAME": "lo"})

    assert done.stdout == "6 8 8 3 0 0 1 1 2 2\n", done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=name_of)
def test_the_commands_have_flags_that_exist(page, monkeypatch):
    monkeypatch.setattr(terminal, "run", lambda parser, arguments: parser.parse_args(arguments))
    for command in commands_in(page):
        assert callable(call(*command).run)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


def test_the_api_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "api_docs.py"))
    page = tool["PAGE"].read_text()

    assert sorted(re.findall(r"^### (\w+)", page, re.MULTILINE)) == tm.__all__
    assert page == tool["render"](), "Run: tools/run python tools/api_docs.py"


@pytest.mark.parametrize(
    "name",
    ["", "train", "evaluate", "predict", "inspect", "verify", "repair", "index", "export", None],
)
def test_every_help_has_an_example(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        convert.main(["--help"]) if name is None else main.main([*name.split(), "--help"])
    command = "convert_to_tfrecords" if name is None else f"tfrecord_mnist {name}"
    assert re.search(rf"examples?:\n  {command}", capsys.readouterr().out)
