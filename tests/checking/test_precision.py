"""The switches for TF32. A CPU has them too, although they change nothing there."""

import tensorflow as tf
import torch

from tensorlift.frameworks import precision


def test_pytorchs_are_turned_off_and_put_back():
    def flags():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    torch.set_float32_matmul_precision("high")
    try:
        with precision.in_torch(torch):
            assert flags() == (False, False)
        assert flags() == (True, True)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_tensorflows_is_turned_off_and_put_back():
    with precision.in_tensorflow(tf):
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert tf.config.experimental.tensor_float_32_execution_enabled()
