import os

import numpy as np
import pytest

import tfrecord_mnist as tm

from helpers import image_file, numbered_images, run_command, write_numbered


def test_what_is_no_source_is_refused(folder, refused):
    refused(folder, "no examples")
    refused(folder / "fashion", "no file or folder", "fashion_mnist")
    refused("", "path")
    for name, data, cause in [
        ("data_batch_1", b"\x80\x02}q\x01", "pickle"),
        ("photos.zip", b"PK\x03\x04", "Unpack"),
        ("data.gz", b"<html>", "web page"),
        ("other", b"\x01\x02\x03", "source_type"),
    ]:
        (folder / name).write_bytes(data)
        refused(folder / name, name, cause)
    os.mkfifo(folder / "pipe.csv")
    refused(folder / "pipe.csv", "pipe")
    refused(folder, "pipe")


def test_option_of_another_kind_is_refused(folder, refused):
    np.savez(folder / "a.npz", numbered_images(3))

    refused(folder, "image_size", "npz", image_size=8)
    refused(None, "skip_bad", skip_bad=True)


def test_folder_of_two_kinds_needs_source_type(folder, convert, refused):
    write_numbered(folder / "train.tfrecords", 3)
    (folder / "train.csv").write_text("label\n7\n")

    refused(folder, "csv", "tfrecords", "source_type")
    assert convert(folder, source_type="csv")["train"]["label"].tolist() == [7]


def test_split_comes_from_the_name_unless_given(folder, convert):
    (folder / "test").mkdir()
    for name in ("test/a.csv", "blood_test.csv"):
        (folder / name).write_text("x\n1\n")

    assert list(convert(folder / "blood_test.csv")) == ["test"]
    assert list(convert(folder / "blood_test.csv", split="train")) == ["train"]
    assert list(convert(folder / "test/a.csv")) == ["train"]
    (folder / "train").mkdir()
    assert list(convert(folder / "test/a.csv")) == ["test"]


def test_command_reports_bad_input_in_one_line_and_leaves_the_output(folder, tmp_path):
    write_numbered(tmp_path / "train.tfrecords", 3)
    (folder / "a\x1b[2J.csv").write_text("a,b\n1,\n2,3\n")

    done = run_command("convert_to_tfrecords", "--source", folder, "--directory", tmp_path)

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "a\\x1b[2J.csv, line 2" in done.stderr
    assert len(tm.Records(tmp_path / "train.tfrecords")) == 3


def test_default_conversion_loads_no_other_sources_library(tmp_path):
    heavy = "{'tensorflow', 'pyarrow', 'PIL', 'requests'}"
    program = (
        f"import sys, tfrecord_mnist as tm; tm.convert('.'); print({heavy} & set(sys.modules))"
    )

    assert run_command("python", "-c", program, cwd=tmp_path).stdout == "set()\n"


def test_beam_writes_the_same_bytes_from_images_and_csv(folder, tmp_path):
    pytest.importorskip("apache_beam")
    for number, image in enumerate(images := numbered_images(20, (28, 28, 1))):
        (folder / f"train_{number}_{number // 10}.png").write_bytes(image_file(image))
    np.savetxt(tmp_path / "a.csv", images.reshape(20, -1), "%d", ",")

    for source in (folder, tmp_path / "a.csv"):
        tm.convert(tmp_path / "here", source)
        tm.convert(tmp_path / "beam", source, beam_pipeline_options="runner=FnApiRunner")

        here, beam = (tmp_path / name / "train.tfrecords" for name in ("here", "beam"))
        assert here.read_bytes() == beam.read_bytes()


def test_data_that_only_resembles_an_archive_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("note\n" + "x" * 251 + "mustard\n")
    (tmp_path / "a.bin").write_bytes(b"PK\x03\x04\x05" * 3)

    tm.convert(tmp_path / "table", tmp_path / "a.csv")
    tm.convert(tmp_path / "images", tmp_path / "a.bin", shape="2x2")

    assert tm.Records(tmp_path / "table/train.tfrecords")[0]["note"].endswith("mustard")
    assert tm.Records(tmp_path / "images/train.tfrecords")[:]["label"].tolist() == [ord("P")] * 3
