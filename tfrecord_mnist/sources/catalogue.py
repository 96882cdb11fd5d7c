"""The data sets that can be asked for by name: their files, checksums and mirrors."""

from dataclasses import dataclass, field

from tfrecord_mnist.sources import well_known


@dataclass(frozen=True)
class Entry:
    """One data set that can be downloaded.

    Attributes:
        folder: In the cache. Several sets use the same file names, so each has its own.
        kind: Of source, as `source_type` names it.
        mirrors: Addresses of folders, in the order in which they are tried.
        files: The SHA-256 of each, by name.
        members: If the file is an archive, what to take from it.
        class_names: By label, where the files have none.
    """

    folder: str
    kind: str
    mirrors: tuple[str, ...]
    files: dict[str, str]
    members: tuple[str, ...] = ()
    class_names: dict[int, str] = field(default_factory=dict)


def _idx_names(prefix: str = "", test: str = "t10k", labels: str = "idx1-ubyte") -> list[str]:
    return [
        f"{prefix}{split}-{role}.gz"
        for split in ("train", test)
        for role in ("images-idx3-ubyte", f"labels-{labels}")
    ]


def _hashes(names: list[str], *hashes: str) -> dict[str, str]:
    return dict(zip(names, hashes, strict=True))


_CIFAR = ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/")
ENTRIES = {
    "mnist": Entry(
        "mnist",
        "idx",
        (),  # It is bundled, so only a mirror that the user names is ever asked.
        _hashes(
            _idx_names(),
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion_mnist": Entry(
        "fashion_mnist",
        "idx",
        (
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        _hashes(
            _idx_names(),
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        class_names=well_known.FASHION_MNIST,
    ),
    "kmnist": Entry(
        "kmnist",
        "idx",
        (
            "https://codh.rois.ac.jp/kmnist/dataset/kmnist/",
            "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        ),
        _hashes(
            _idx_names(),
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ),
        class_names=well_known.KMNIST,
    ),
    "qmnist": Entry(
        "qmnist",
        "idx",
        ("https://raw.githubusercontent.com/facebookresearch/qmnist/master/",),
        _hashes(
            _idx_names("qmnist-", "test", "idx2-int"),
            "9e26a7bf1683614e065d7b76460ccd52807165b3f22561fb782bd9f38c52b51d",
            "2c05dc77f6b916b38e455e97ab129a42a444f3dbef09b278a366f82904e0dd9f",
            "43fc22bf7498b8fc98de98369d72f752d0deabc280a43a7bcc364ab19e57b375",
            "9fbcbe594c3766fdf4f0b15c5165dc0d1e57ac604e01422608bb72c906030d06",
        ),
    ),
    **{
        f"emnist/{part}": Entry(
            "emnist",
            "idx",
            ("https://biometrics.nist.gov/cs_links/EMNIST/",),
            {"gzip.zip": "fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"},
            tuple(_idx_names(f"emnist-{part}-", "test")),
        )
        for part in well_known.EMNIST
    },
    "cifar10": Entry(
        "cifar10",
        "binary",
        _CIFAR,
        _hashes(
            ["cifar-10-binary.tar.gz"],
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
        (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt"),
    ),
    "cifar100": Entry(
        "cifar100",
        "binary",
        _CIFAR,
        _hashes(
            ["cifar-100-binary.tar.gz"],
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
        ("train.bin", "test.bin", "fine_label_names.txt", "coarse_label_names.txt"),
    ),
}


def canonical(name: str) -> str:
    """Returns a name as the catalogue spells it.

    >>> canonical("Fashion-MNIST"), canonical("CIFAR-10")
    ('fashion_mnist', 'cifar10')
    """
    return name.lower().replace("cifar-", "cifar").replace("-", "_")
