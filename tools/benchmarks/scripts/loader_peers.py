"""Races `Loader` with other libraries, and prints each one's seconds for a pass as JSON.

Arguments: the project's folder, "shift" or "crop", a set, the batch size, and the libraries.
The others get their examples in memory, or as files beside the set, and a worker for each core.
"""

import io
import json
import os
import sys

import numpy as np
from PIL import Image

root, job, path, batch, *peers = sys.argv[1:]
sys.path[:0] = [root, os.path.join(root, "tools")]

import tfrecord_mnist as tm  # noqa: E402
from tfrecord_mnist import limits  # noqa: E402
from tfrecord_mnist.images import transform as steps  # noqa: E402

from benchmarks.harness import race  # noqa: E402

BATCH, CORES = int(batch), limits.cores()
RECIPE = tm.Transform(size=224, random_crop=(0.08, 1.0), flip=True)
stored = tm.Records(path)[:]
images, labels = stored["image" if job == "crop" else "image_raw"], stored["label"]


def ours():
    transform = RECIPE if job == "crop" else tm.Transform(shift=4, flip=True)
    loader = tm.Loader(path, BATCH, transform=transform, channels_first=True)
    return lambda: sum(len(x) for x, _ in loader)


def torchvision():
    import torch
    from torchvision import transforms

    crop = transforms.RandomResizedCrop(224) if job == "crop" else transforms.RandomCrop(32, 4)
    transform = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()])

    class Examples(torch.utils.data.Dataset):
        def __len__(self):
            return len(labels)

        def __getitem__(self, row):
            value = images[row]
            image = Image.open(io.BytesIO(value)) if job == "crop" else Image.fromarray(value)
            return transform(image), int(labels[row])

    options = {"num_workers": CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(Examples(), BATCH, shuffle=True, **options)
    return lambda: sum(len(x) for x, _ in loader)


def dali():
    from nvidia.dali import fn, pipeline_def

    # With a deeper queue it would go on working during the next library's turn.
    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None, prefetch_queue_depth=1)
    def graph():
        files, label = fn.readers.file(file_root=os.path.splitext(path)[0], random_shuffle=True)
        image = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1.0])
        image = fn.resize(image, size=[224, 224], antialias=False)
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), std=255.0), label

    pipeline = graph()
    pipeline.build()
    return lambda: sum(len(pipeline.run()[0]) for _ in range(0, len(labels), BATCH))


def spdl():
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    random = np.random.default_rng(0)

    def decode(job):
        row, draws = job
        packets = spdl.io.demux_image(images[row])
        size = packets.codec.height, packets.codec.width
        top, left, height, width = map(
            int, steps.window(steps.Scalars, RECIPE, draws, size, (1, 1))
        )
        filters = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear"
        filters += ",hflip" * (draws.flip < 0.5) + ",format=rgb24"
        return spdl.io.decode_packets(packets, filter_desc=filters)

    def stack(frames):
        return spdl.io.to_numpy(spdl.io.convert_frames(frames)) * np.float32(1 / 255)

    def drain():
        draws = map(steps.Draws._make, random.random((len(labels), steps.DRAWS)).tolist())
        builder = PipelineBuilder().add_source(zip(random.permutation(len(labels)), draws))  # noqa: B905
        builder = builder.pipe(decode, concurrency=CORES).aggregate(BATCH).pipe(stack).add_sink(2)
        pipeline = builder.build(num_threads=CORES)
        with pipeline.auto_stop():
            return sum(len(each) for each in pipeline)

    return drain


def checked(drain):
    def run():
        if (count := drain()) != len(labels):
            raise RuntimeError(f"A pass gave {count} of {len(labels)} examples.")

    return run


makers = {"ours": ours, "torchvision": torchvision, "nvidia.dali": dali, "spdl.io": spdl}
print(json.dumps(race({name: checked(makers[name]()) for name in ["ours", *peers]}, 3)))
