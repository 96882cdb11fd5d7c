"""Trains a PyTorch model on two processes, each of which reads its own half of every batch.

convert_to_tfrecords --directory /tmp/data
python examples/pytorch_two_processes.py /tmp/data

It needs PyTorch, and does not import TensorFlow.
"""

import argparse
import os
import tempfile

import torch
from torch import distributed, nn

import tfrecord_mnist as tm

WORLD = 2


def work(rank, flags, meeting_place):
    distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=WORLD)
    torch.set_num_threads(max(1, torch.get_num_threads() // WORLD))  # They share the cores.

    # There is no sampler and no set_epoch. The batch size counts over both processes.
    share = {"worker": (rank, WORLD), "channels_first": True, "threads": torch.get_num_threads()}
    train = tm.Loader(f"{flags.directory}/train.tfrecords", flags.batch_size, **share)
    test = tm.Loader(f"{flags.directory}/test.tfrecords", shuffle=False, **share)

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 12 * 12, 10)
    )
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for _ in range(flags.epochs):
        for images, labels in train:  # Both take the same number of steps, so neither waits.
            scores = model(torch.from_numpy(images))
            loss = nn.functional.cross_entropy(scores, torch.from_numpy(labels))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    # No example is repeated to fill a batch, so the sums over both processes are exact.
    totals = torch.zeros(2, dtype=torch.int64)
    with torch.no_grad():
        for images, labels in test:
            guesses = network(torch.from_numpy(images)).argmax(dim=1).numpy()
            totals += torch.tensor([(guesses == labels).sum(), len(labels)])
    distributed.all_reduce(totals)
    if rank == 0:
        correct, count = totals.tolist()
        print(f"Test accuracy: {correct / count:.2%} of {count:,} images", flush=True)
    distributed.barrier()
    distributed.destroy_process_group()
    os._exit(0)  # Gloo's threads outlive the group, and can abort Python's own shutdown.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", help="holds MNIST's converted train and test splits")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch_size", type=int, default=128)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (parser.parse_args(), f"{folder}/store"), nprocs=WORLD)
