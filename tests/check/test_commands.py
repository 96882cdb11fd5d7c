import json

import pytest

import tfrecord_mnist as tm
from tfrecord_mnist.cli.main import main

from damage import flip, forget_manifests
from helpers import numbered_images, run_command, write_numbered


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run


def test_verify_exits_with_1_until_the_file_is_repaired(path, run):
    write_numbered(path, 10)
    assert run("verify", path) == (0, "Valid: 10 records in 1 file.\n")
    size = path.stat().st_size // 10
    flip(path, 2 * size + 30)

    status, text = run("verify", path.parent)
    assert status == 1 and f"{path}: record 2, at byte {2 * size}, fails its checksum" in text

    status, text = run("repair", path, "--output", path.with_name("new.tfrecords"))
    assert status == 0 and "Wrote 9 records" in text and "Lost 1 record." in text
    assert run("verify", path.with_name("new.tfrecords"))[0] == 0


def test_verify_offers_no_repair_for_another_kind_of_file(path, run):
    path.write_text("This is some other kind of file.")

    status, text = run("verify", path)

    assert status == 1 and text.endswith("check that they are TFRecord files.\n")


def test_verify_leads_to_index_where_there_is_no_manifest(path, run):
    write_numbered(path, 3)
    forget_manifests(path.parent)

    assert "tfrecord_mnist index" in run("verify", path)[1]
    assert "written" in run("index", path)[1]
    assert "tfrecord_mnist index" not in run("verify", path)[1]


def test_inspect_charts_the_labels_and_prints_json(path, run):
    tm.write_images(path, numbered_images(3), [0, 1, 1], class_names=["cat", "dog"])

    rows = [line.split() for line in run("inspect", path)[1].splitlines()]
    report = json.loads(run("inspect", path, "--json", "--audit")[1])

    assert ["0", "cat", "1", "#" * 20] in rows and ["1", "dog", "2", "#" * 40] in rows
    assert report["splits"][0]["labels"] == {"0": 1, "1": 2}


def test_text_from_a_file_never_acts_on_the_terminal(tmp_path, run):
    evil = "[red]:smile:\x1b]0;x\x07\r\x9b\u202e"
    path = tmp_path / f"{evil}.tfrecords"
    data = {evil: [0, 0], "text": [evil] * 2, "bytes": [evil.encode()] * 2}
    tm.write_features(path, data, class_names=[evil])

    texts = [
        run("inspect", path, "--audit", "--label_key", evil, *more)[1] for more in ([], ["--json"])
    ]
    texts.append(run("index", path)[1])
    flip(path, 20)
    texts += [run(name, path)[1] for name in ("verify", "inspect")]
    texts.append(run("repair", path, "--output", tmp_path / "out" / evil)[1])

    for text in texts:
        assert "[red]:smile:" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["inspect", "verify", "repair", "index"])
def test_help_has_an_example(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])

    assert f"\n  tfrecord_mnist {name} " in capsys.readouterr().out


def test_no_command_imports_tensorflow(path):
    write_numbered(path, 3)
    script = """
import sys
from tfrecord_mnist.cli.main import main
for line in ["inspect . --audit --preview a.png", "verify .", "index .", "repair . --output b"]:
    assert main(line.split()) == 0
assert not {"tensorflow", "keras", "pyarrow"} & set(sys.modules)
"""
    done = run_command("python", "-c", script, cwd=path.parent)

    assert done.returncode == 0, done.stderr
