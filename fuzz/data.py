"""Draws arrays: mostly small, round numbers, on which floats are exact, and often with a structure."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from fuzz.values import FLOATS, limits


def _box(rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    """A mask of one box, which is whole along some axes."""
    inside = np.ones(shape, bool)
    for steps, extent in zip(np.indices(shape, sparse=True), shape):
        if rng.random() < 0.6:
            low, high = np.sort(rng.integers(0, extent + 1, 2))
            inside = inside & (low <= steps) & (steps <= high)
    return inside


def _structured(rng: np.random.Generator, data: np.ndarray, dtype: str, tame: bool) -> np.ndarray:
    shape, (_, tiny, huge) = data.shape, limits(dtype)
    match rng.integers(6 if tame else 9):
        case 0:  # mostly zeros, or all
            return data * (rng.random(shape) < rng.choice([0, 0.02, 0.3]))
        case 1:  # a mask
            return _box(rng, shape) * (np.abs(data) if rng.random() < 0.5 else 1.0)
        case 2:  # flat along some axes
            level = rng.normal(0, rng.choice([1, 1 if tame else 1000]), [rng.choice([1, n]) for n in shape])
            return np.broadcast_to(level, shape)
        case 3:  # exact multiples
            return rng.integers(-3, 4, shape) * float(rng.choice([3, 7, 41, 49]))
        case 4:
            return np.maximum(data, 0)
        case 5:  # a bright box on a dim ground
            return np.abs(data) * np.where(_box(rng, shape), 1, 10.0 ** -rng.uniform(0, 4))
        case 6:
            return data * rng.choice([huge / 64, huge**0.5, huge**0.25, tiny * 64, tiny**0.5, tiny**0.25])
        case 7:
            return data * 10.0 ** rng.uniform(-4, 4, shape)
        case _:  # one element unlike all others
            is_odd = np.arange(data.size).reshape(shape) == rng.integers(max(data.size, 1))
            return np.where(is_odd, rng.choice([np.nan, np.inf, -np.inf, huge / 2, 1e4]), data)


def random_array(shape: Sequence[int], dtype: str, seed: int, name: str, tame: bool = False) -> np.ndarray:
    """Some arrays also hold the extremes of their type, unless they are `tame` floats."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    style = rng.random()
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.6)
    if dtype in FLOATS:
        data = np.asarray(rng.integers(-12, 13, shape) / 2 if style < 0.6 else rng.normal(0, 3, shape))
        data = np.array(_structured(rng, data, dtype, tame) if rng.random() < 0.35 else data).astype(dtype)
        rare = np.array([np.nan, np.inf, -np.inf, -0.0, 300.0, -7e4, 3e9, 1e19, 1e-6]).astype(dtype)
    else:
        ends = np.iinfo(dtype)
        low, high = (max(ends.min, -9), 12) if style < 0.75 else (ends.min, ends.max)
        data = np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
        rare = np.array([ends.min, ends.max, ends.min + 1, ends.max // 2 + 1, 0, -1 if ends.min else 1], dtype)
    if rng.random() < 0.2 and not (tame and dtype in FLOATS):
        data = np.where(rng.random(shape) < 0.15, rng.choice(rare, tuple(shape)), data).astype(dtype)
    return data
