"""A trained network as plain arrays: stored without pickle, and run without TensorFlow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from betatron.errors import InputError, reading

FORMAT_VERSION = 1
BLOCK_ROWS = 256  # So that a convolution's patches stay in the cache.
ACTIVATIONS = {
    "linear": lambda values: values,
    "relu": lambda values: np.maximum(values, 0, out=values),
    "tanh": lambda values: np.tanh(values, out=values),
}


@dataclass(frozen=True)
class Layer:
    """A dense layer if `kernel` is (inputs, outputs); a convolution with `same` padding if it is
    (width, channels, filters)."""

    kernel: np.ndarray
    bias: np.ndarray
    activation: str
    stride: int = 1

    def __call__(self, values: np.ndarray) -> np.ndarray:
        rows = len(values)
        if self.kernel.ndim == 2:
            output = values.reshape(rows, -1) @ self.kernel
        else:
            width, channels, filters = self.kernel.shape
            values = values.reshape(rows, -1, channels)
            padding = max(width - 1 - (values.shape[1] - 1) % self.stride, 0)
            padded = np.pad(values, ((0, 0), (padding // 2, padding - padding // 2), (0, 0)))
            patches = sliding_window_view(padded.reshape(rows, -1), width * channels, axis=1)
            patches = patches[:, :: self.stride * channels].reshape(-1, width * channels)
            output = (patches @ self.kernel.reshape(-1, filters)).reshape(rows, -1, filters)
        output += self.bias
        return ACTIVATIONS[self.activation](output)


@dataclass(frozen=True)
class Network:
    """Layers in sequence. Call it on an array with a row a sample."""

    layers: tuple[Layer, ...]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        blocks = []
        for start in range(0, len(inputs), BLOCK_ROWS):
            values = np.asarray(inputs[start : start + BLOCK_ROWS], np.float32)
            for layer in self.layers:
                values = layer(values)
            blocks.append(values)
        return np.concatenate(blocks) if blocks else np.empty((0, len(self.layers[-1].bias)), np.float32)

    @property
    def parameters(self) -> int:
        return sum(layer.kernel.size + layer.bias.size for layer in self.layers)

    def save(self, path: Path) -> None:
        """Write an .npz file."""
        arrays: dict[str, np.ndarray] = {}
        for number, layer in enumerate(self.layers):
            arrays |= {f"kernel{number}": layer.kernel, f"bias{number}": layer.bias}
        np.savez(
            path,
            allow_pickle=False,
            version=FORMAT_VERSION,
            activations=[layer.activation for layer in self.layers],
            strides=[layer.stride for layer in self.layers],
            **arrays,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a betatron network"), np.load(path, allow_pickle=False) as stored:
            if stored["version"] > FORMAT_VERSION:
                raise InputError(f"{path}: written by a newer betatron; upgrade to open it")
            settings = enumerate(zip(stored["activations"].tolist(), stored["strides"].tolist(), strict=True))
            layers = tuple(Layer(stored[f"kernel{n}"], stored[f"bias{n}"], *rest) for n, rest in settings)
            if unknown := {layer.activation for layer in layers} - set(ACTIVATIONS):
                raise InputError(f"{path}: unknown activation {unknown.pop()!r}")
            return cls(layers)
