"""`Loader` beside other libraries, in the Python of `PEERS`. Every result is float32.

The others get their examples in memory, or as files in the page cache, and a worker for each core.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

import tfrecord_mnist as tm
from tfrecord_mnist import limits
from tfrecord_mnist.images import transform as steps

from benchmarks import samples
from benchmarks.harness import Bench, Case, Result, timed

BATCH, CORES = 64, limits.cores()
# Makes one pass, and returns the number of examples.
Pass = Callable[[], int]


def _torchvision(bench: Bench, data: tuple | dict) -> Pass:
    import torch
    from torchvision import transforms

    are_files = isinstance(data, dict)
    images, labels = data.values() if are_files else data
    crop = transforms.RandomResizedCrop(224) if are_files else transforms.RandomCrop(32, 4)
    transform = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()])

    class Examples(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(labels)

        def __getitem__(self, row: int) -> tuple:
            value = images[row]
            image = Image.open(io.BytesIO(value)) if are_files else Image.fromarray(value)
            return transform(image), int(labels[row])

    options = {"num_workers": CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(Examples(), BATCH, shuffle=True, **options)
    return lambda: sum(len(batch) for batch, _ in loader)


def _dali(bench: Bench, data: dict) -> Pass:
    from nvidia.dali import fn, pipeline_def

    folder = samples.write_class_folders(bench.folder / "photos", data, ".jpg")

    # With a deeper queue it would go on working during our turn.
    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None, prefetch_queue_depth=1)
    def graph() -> tuple:
        files, label = fn.readers.file(file_root=str(folder), random_shuffle=True)
        image = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1.0])
        image = fn.resize(image, size=[224, 224], antialias=False)
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), std=255.0), label

    pipeline = graph()
    pipeline.build()
    return lambda: sum(len(pipeline.run()[0]) for _ in range(0, len(data["image"]), BATCH))


def _spdl(bench: Bench, data: dict) -> Pass:
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    random, images = np.random.default_rng(0), data["image"]

    def decode(row: int) -> object:
        draws = steps.Draws._make(random.random(steps.DRAWS).tolist())
        packets = spdl.io.demux_image(images[row])
        size = packets.codec.height, packets.codec.width
        window = steps.window(steps.Scalars, samples.CROP, draws, size, (1, 1))
        top, left, height, width = map(int, window)
        filters = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear"
        filters += ",hflip" * (draws.flip < 0.5) + ",format=rgb24"
        return spdl.io.decode_packets(packets, filter_desc=filters)

    def stack(frames: list) -> np.ndarray:
        return spdl.io.to_numpy(spdl.io.convert_frames(frames)) * np.float32(1 / 255)

    def drain() -> int:
        builder = PipelineBuilder().add_source(random.permutation(len(images)))
        builder = builder.pipe(decode, concurrency=CORES).aggregate(BATCH).pipe(stack).add_sink(2)
        pipeline = builder.build(num_threads=CORES)
        with pipeline.auto_stop():
            return sum(len(each) for each in pipeline)

    return drain


def _case(name: str, against: str, peer: Callable[..., Pass], *, photos: bool = True) -> Case:
    def measure(bench: Bench) -> Result:
        count = bench.size(1024 if photos else 16_384)
        data = samples.photos(count) if photos else samples.noise(count, samples.CIFAR_SHAPE)
        samples.write(bench.path, data)
        transform = samples.CROP if photos else tm.Transform(shift=4, flip=True)
        loader = tm.Loader(bench.path, BATCH, transform=transform, channels_first=True)

        def checked(one_pass: Pass) -> None:
            if (given := one_pass()) != count:
                raise RuntimeError(f"A pass gave {given} of {count} examples.")

        ours = timed(checked, lambda: sum(len(batch) for batch, _ in loader))
        return bench.race(ours, timed(checked, peer(bench, data)), count=count)

    small, large = "shift and flip of 32x32x3 images", "random crop and flip of 500x375 JPEG files"
    return Case(name, f"`Loader`: {large if photos else small}", against, measure, needs_peers=True)


CASES = [
    _case("photos", "PyTorch's DataLoader with torchvision", _torchvision),
    _case("shift", "PyTorch's DataLoader with torchvision", _torchvision, photos=False),
    _case("dali", "DALI on the CPU", _dali),
    _case("spdl", "SPDL", _spdl),
]
