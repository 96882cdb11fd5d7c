"""Some of tf.data's transformations, at a small part of their usual cost per function.

By default each iterator has Grappler optimise every function anew, for some 4 ms, and each call is
handed to a thread pool, for some 14 microseconds. The raw ops can do without both.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# What the `Dataset` methods trace with. Nothing public encodes ragged tensors as tf.data does.
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper as Traced

# tf.data takes a function with this attribute for one that stays on its device, and runs it as is.
_AS_IT_IS = "experimental_ints_on_device"
# Our own functions hold no Python control flow on tensors, and AutoGraph takes a tenth of a second.
plain = tf.autograph.experimental.do_not_convert


class _Applied(tf.data.Dataset):
    """A raw op's result. It keeps its function alive, with any Python callback in it."""

    def __init__(
        self,
        op: Any,
        source: tf.data.Dataset,
        spec: Any,
        function: Traced | None = None,
        **inputs: Any,
    ) -> None:
        self._source, self._function, self._spec = source, function, spec
        if function:
            inputs |= {"f": function.function, "other_arguments": function.function.captured_inputs}
        input_dataset = tf.data.experimental.to_variant(source)
        super().__init__(op(input_dataset=input_dataset, **self._flat_structure, **inputs))

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._source]

    def _functions(self) -> list[Traced]:
        return [self._function] if self._function else []

    @property
    def element_spec(self) -> Any:
        return self._spec


def trace(function: Callable[..., Any], spec: Any, *, own: bool = True) -> Traced:
    """Traces a function of elements like `spec`: our `own`, or a user's as `Dataset.map` would."""
    return Traced(
        plain(lambda *arguments: function(*arguments)) if own else function,
        "Dataset.map()",
        input_structure=spec,
        defun_kwargs={_AS_IT_IS: True} if own else {},
    )


def _runs_inline(traced: Traced) -> bool:
    """Tells whether one thread can run a function from start to end.

    A branch, a loop or a call would wait for the pool, from a thread of the pool, perhaps for
    ever. A variable or a table may be on another device.
    """
    graph = traced.function.graph
    return not any(each.dtype == tf.resource for each in graph.inputs) and not any(
        "GPU" in op.device or any("func" in attribute.type for attribute in op.op_def.attr)
        for op in graph.get_operations()
    )


def mapped(
    source: tf.data.Dataset, function: Callable[..., Any] | Traced, *, calls: int = 0
) -> tf.data.Dataset:
    """`Dataset.map`, with so many `calls` at once, in order. With none, the consumer does it."""
    traced = function if isinstance(function, Traced) else trace(function, source.element_spec)
    parallel = {"num_parallel_calls": calls, "deterministic": "true"} if calls else {}
    return _Applied(
        tf.raw_ops.ParallelMapDatasetV2 if calls else tf.raw_ops.MapDataset,
        source,
        traced.output_structure,
        traced,
        use_inter_op_parallelism=not _runs_inline(traced),
        preserve_cardinality=True,
        **parallel,
    )


def scanned(
    source: tf.data.Dataset,
    function: Callable[[Any, Any], tuple],
    initial: Sequence[Any],
    state_spec: tuple[tf.TensorSpec, ...],
) -> tf.data.Dataset:
    """`Dataset.scan`. Given the state's spec, it has to trace only once."""
    traced = trace(function, (state_spec, source.element_spec))
    state = [tf.constant(each, spec.dtype) for each, spec in zip(initial, state_spec, strict=True)]
    return _Applied(
        tf.raw_ops.ScanDataset, source, traced.output_structure[1], traced, initial_state=state
    )


def interleaved(
    source: tf.data.Dataset,
    function: Callable[..., tf.data.Dataset],
    *,
    cycle: int = 1,
    calls: int = 0,
) -> tf.data.Dataset:
    """`Dataset.interleave` of `cycle` datasets, of which `calls` are read at once, in order."""
    traced = trace(function, source.element_spec)
    parallel = {
        "num_parallel_calls": calls,
        "deterministic": "true",
        "buffer_output_elements": 2,
        "prefetch_input_elements": calls,
    }
    return _Applied(
        tf.raw_ops.ParallelInterleaveDatasetV4 if calls else tf.raw_ops.InterleaveDataset,
        source,
        traced.output_structure.element_spec,
        traced,
        cycle_length=cycle,
        block_length=1,
        **(parallel if calls else {}),
    )


def resized(spec: Any, *size: int | None) -> Any:
    """Returns the specs of dense blocks with another first axis or, given no size, with none."""
    return tf.nest.map_structure(
        lambda each: tf.TensorSpec([*size, *each.shape[1:]], each.dtype), spec
    )


def rebatched(
    blocks: tf.data.Dataset, sizes: int | np.ndarray, *, drop_remainder: bool = False
) -> tf.data.Dataset:
    """`Dataset.rebatch` for dense tensors, without the `map` that it puts in front."""
    return _Applied(
        tf.raw_ops.RebatchDatasetV2,
        blocks,
        resized(blocks.element_spec, int(sizes) if drop_remainder else None),
        batch_sizes=np.ravel(sizes),
        drop_remainder=drop_remainder,
    )


def unbatched(blocks: tf.data.Dataset) -> tf.data.Dataset:
    """`Dataset.unbatch`, likewise."""
    return _Applied(tf.raw_ops.UnbatchDataset, blocks, resized(blocks.element_spec))
