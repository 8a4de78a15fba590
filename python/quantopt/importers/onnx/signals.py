"""Fourier transforms, and the filters for them."""

import operator

import numpy as np

from ..._error import Error
from .. import graph as g
from .node import Node, get_dtype, register

# The matrix of a transform grows with the square of its length.
MAX_LENGTH = 4096


@register("DFT")
def dft(node: Node) -> g.Tensor:
    x = node[0]
    axis = node.constant(2).item() if node.get(2) else node.attribute("axis", -2)
    axis = g.get_axis(axis, x.rank)
    is_inverse, is_onesided = node.attribute("inverse"), node.attribute("onesided")
    whole = 2 * (x.shape[axis] - 1) if is_inverse and is_onesided else x.shape[axis]
    length = node.size(1) if node.get(1) else whole
    return g.move_axis(
        transform(g.move_axis(x, axis, -2), length, is_inverse, is_onesided), -2, axis
    )


def transform(x: g.Tensor, length: g.Size, is_inverse: bool, is_onesided: bool) -> g.Tensor:
    """The Fourier transform of [..., samples, 1 or 2 parts], as a product with its matrix."""
    if not g.is_static(length, *x.shape[-2:]) or length > MAX_LENGTH:
        raise Error(f"its length has to be fixed, and at most {MAX_LENGTH}")
    half = length // 2 + 1
    counts = (half, length) if is_inverse else (length, half)
    inputs, outputs = counts if is_onesided else (length, length)
    inputs = min(inputs, x.shape[-2])
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    matrix = np.exp(2j * np.pi * turns) / length if is_inverse else np.exp(-2j * np.pi * turns)
    if is_inverse and is_onesided:
        # These stand for their mirror images too.
        matrix[1 : (length + 1) // 2] *= 2
    matrix = np.stack([matrix, 1j * matrix][: x.shape[-1]], 1)
    parts = [matrix.real] if is_inverse and is_onesided else [matrix.real, matrix.imag]
    weights = g.constant(np.stack(parts, -1), x.dtype)
    return g.einsum("...sp,spfq->...fq", [g.narrow(x, x.rank - 2, 0, inputs), weights])


@register("STFT")
def stft(node: Node) -> g.Tensor:
    x, step, window = node[0], node.size(1), node.get(2)
    x = x if x.rank == 3 else g.unsqueeze(x, 2)
    length = node.size(3) if node.get(3) else window.shape[0] if window else x.shape[1]
    count = g.Window(length, step).count(x.shape[1])
    frames = g.take(x, g.generate((count, length), lambda index: index[0] * step + index[1]), 1)
    frames = g.each(operator.mul, frames, g.unsqueeze(window, 1)) if window else frames
    return transform(frames, length, False, node.attribute("onesided"))


@register("MelWeightMatrix")
def mel_weights(node: Node) -> g.Tensor:
    count, length, rate, low, high = (node.constant(index).item() for index in range(5))
    first, last = 2595 * np.log10(1 + np.array([low, high]) / 700)
    mels = first + np.arange(count + 2) * (last - first) / (count + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    bins, left, peak, right = (
        np.arange(length // 2 + 1)[:, None],
        edges[:-2],
        edges[1:-1],
        edges[2:],
    )
    rising, falling = (
        (bins - left) / np.maximum(peak - left, 1),
        (right - bins) / np.maximum(right - peak, 1),
    )
    weights = np.where(bins == peak, 1, np.where(bins < peak, rising, falling).clip(0))
    return g.constant(weights, get_dtype(node.attribute("output_datatype")))
