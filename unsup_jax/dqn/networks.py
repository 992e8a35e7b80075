"""The built-in Q-network: a perceptron, after convolutions where observations are images.

Inside it the batch is the last axis, which gives XLA's fast matrix products on a CPU.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from unsup_jax.dqn.schedule import product

KERNEL = 3
LARGE_IMAGE = 20  # pixels a side, beyond which a convolution also halves the image


class Linear(nn.Module):
    """A dense layer over the first axis."""

    width: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        start = nn.initializers.variance_scaling(self.gain, "fan_in", "uniform", 1, 0)
        kernel = self.param("kernel", start, (self.width, len(x)), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width, 1), jnp.float32)
        return (product(kernel, x.reshape(len(x), -1)) + bias).reshape(self.width, *x.shape[1:])


class QNetwork(nn.Module):
    """Maps a batch of observations to a Q-value for every action."""

    num_actions: int
    hidden: tuple[int, ...]
    channels: tuple[int, ...]
    dueling: bool
    layer_norm: bool = False

    @nn.compact
    def __call__(self, observations: Array) -> Array:
        # `maximum` is the ReLU whose gradient is a product, which a CPU does faster than a choice.
        x = observations.T  # an image becomes (channels, width, height, batch)
        for channels in self.channels:
            if x.ndim == 4 and min(x.shape[1:3]) >= KERNEL:
                x = jnp.maximum(Linear(channels)(_patches(x)), 0)
        x = x.reshape(-1, len(observations))
        for width in self.hidden:
            x = Linear(width)(x)
            if self.layer_norm:
                x = nn.LayerNorm(reduction_axes=0, feature_axes=0)(x)
            x = jnp.maximum(x, 0)
        # Q starts near 0, so that the first targets hold the rewards and little noise.
        q = Linear(self.num_actions + self.dueling, gain=1e-3)(x)
        if self.dueling:
            value, advantage = q[:1], q[1:]
            q = value + advantage - advantage.mean(0, keepdims=True)
        return q.T


def _patches(images: Array) -> Array:
    """Each pixel's neighbourhood along the first axis: a dense layer on that is a convolution."""
    stride = 2 if min(images.shape[1:3]) > LARGE_IMAGE else 1
    shifts = [slice(start, start + 1 - KERNEL or None, stride) for start in range(KERNEL)]
    return jnp.concatenate([images[:, across, down] for across in shifts for down in shifts])
