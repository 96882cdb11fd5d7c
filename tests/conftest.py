import gc
import itertools
import os
from pathlib import Path

import hypothesis
import pytest

import servers

_numbers = itertools.count()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The tests already keep every core busy, so further threads for one op would only spin.
for name in ("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# No setting of the person who runs the tests may lead them to a real server.
for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
os.environ["FSSPEC_CONFIG_DIR"] = os.devnull

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """Runs a single file in this process, which is sooner than starting workers."""
    return 0 if len(config.args) == 1 and ".py" in config.args[0] else None


def pytest_collection_finish():
    """Spares the garbage collector TensorFlow's modules, which it would search again and again."""
    gc.freeze()
    gc.set_threshold(5000)


@pytest.fixture(scope="session")
def corpus():
    """A folder of files written by other tools, with a SOURCES.tsv that describes them."""
    folder = Path(os.environ.get("TFRECORD_MNIST_CORPUS", "no corpus"))
    if not (folder / "SOURCES.tsv").exists():
        pytest.skip("TFRECORD_MNIST_CORPUS names no folder of other tools' files")
    return folder


@pytest.fixture(scope="session")
def mnist(tmp_path_factory):
    """A directory with the bundled MNIST, converted. Do not change it."""
    import tfrecord_mnist as tm

    folder = tmp_path_factory.mktemp("mnist")
    tm.convert(folder)
    return folder


@pytest.fixture(scope="session")
def few_digits(mnist, tmp_path_factory):
    """A directory with the first few digits of each of MNIST's splits. Do not change it."""
    import tfrecord_mnist as tm

    folder = tmp_path_factory.mktemp("digits")
    for split, count in {"train": 641, "validation": 50, "test": 129}.items():
        first = tm.Records(mnist / f"{split}.tfrecords")[:count]
        tm.write_images(folder / f"{split}.tfrecords", first["image_raw"], first["label"])
    return folder


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.tfrecords"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The folder for downloads, which is not made until it is needed."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{next(_numbers)}"
    monkeypatch.setenv("TFRECORD_MNIST_CACHE", str(folder))
    monkeypatch.delenv("TFRECORD_MNIST_CACHE_LIMIT", raising=False)
    return folder


@pytest.fixture(scope="session")
def _s3_server():
    with servers.moto() as port, servers.proxy(port) as proxy:
        yield proxy


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """The proxy in front of an S3 server. Its `bucket` is the URL of a new, empty bucket."""
    for name, value in servers.s3_environment(_s3_server.url).items():
        monkeypatch.setenv(name, value)
    name = f"bucket-{next(_numbers)}"
    assert servers.send(_s3_server.port, "PUT", f"/{name}")[0] == 200
    _s3_server.reset()
    _s3_server.bucket = f"s3://{name}"
    return _s3_server
