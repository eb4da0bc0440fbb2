"""The one place that imports TensorFlow, TFDS and SeqIO, with the settings of `environment`. It takes seconds."""

import contextlib
from collections.abc import Iterator

from forumsum.data.seqio.environment import configure_imports

with configure_imports():
    import seqio
    import tensorflow as tf
    import tensorflow_datasets as tfds

    # The public API can enable op determinism, but can neither query nor disable it.
    from tensorflow.python.framework import config as tf_config

__all__ = ["deterministic_ops", "seqio", "tf", "tfds"]


@contextlib.contextmanager
def deterministic_ops(seed: int) -> Iterator[None]:
    """A pipeline that is built and started in this block draws the same random numbers each time.

    A seed is not enough: the threads of a parallel map would take the numbers in any order.
    """
    was_enabled = tf_config.is_op_determinism_enabled()
    tf.random.set_seed(seed)
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        tf.random.set_seed(None)
        if not was_enabled:
            tf_config.disable_op_determinism()
