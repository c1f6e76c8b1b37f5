#!/usr/bin/env python3
"""Prints the constants of src/futhark/math/*.fut, lowest degree first. Needs numpy."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def grid(low: float, high: float) -> Array:
    """Chebyshev nodes. They leave out both ends and the middle, where the targets are 0/0."""
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(500) + 0.5) / 500)


def minimax(basis: Array, target: Array) -> Array:
    """Lawson's iteration: least squares, reweighted until the largest error is least."""
    scale = np.linalg.norm(basis, axis=0)
    weights = np.ones_like(target)
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / scale * root[:, None], target * root, rcond=None)[0] / scale
        weights *= np.abs(basis @ solution - target)
        weights = weights / weights.max() + 1e-12
    return np.asarray(solution, dtype=np.float64)


def fit(name: str, x: Array, y: Array, weight: Array, terms: int, dtype: Callable[[float], object]) -> None:
    """Minimizes `weight * |p(x) - y|`. Each coefficient is rounded in turn, and the later ones make up for it."""
    basis = np.vander(x, terms, increasing=True) * weight[:, None]
    rest = y * weight
    coefficients = []
    for degree in range(terms):
        coefficients.append(dtype(minimax(basis[:, degree:], rest)[0]))
        rest = rest - basis[:, degree] * np.asarray(coefficients[-1], dtype=np.float64)
    print(f"{name} (error {np.abs(rest).max():.1e}):", ", ".join(map(str, coefficients)))


def fit_saturating(name: str, x: Array, y: Array, p_start: list[float], q_terms: int) -> None:
    """Minimizes the relative error of `n / (n + q(x)²)`, where `n = x p(x)` and `q(0) = 1`, by Gauss-Newton steps.

    There are many local minima, and `p_start` picks one.
    """
    p_terms = len(p_start)
    p_basis = np.vander(x, p_terms, increasing=True) * x[:, None]
    q_basis = np.vander(x, q_terms, increasing=True)[:, 1:]

    def linearize(z: Array) -> tuple[Array, Array]:
        n, q = p_basis @ z[:p_terms], 1 + q_basis @ z[p_terms:]
        slopes = np.hstack([p_basis * (q**2)[:, None], q_basis * (-2 * n * q)[:, None]])
        return n / (n + q**2) / y - 1, slopes / ((n + q**2) ** 2 * y)[:, None]

    n = p_basis @ p_start
    q = np.sqrt(n * (1 - y) / y)
    z = np.concatenate([p_start, minimax(q_basis * (q * y / n)[:, None], (q - 1) * q * y / n)])
    weights = np.ones_like(x)
    for rounded in range(len(z)):
        for _ in range(100):
            error, slopes = linearize(z)
            root = np.sqrt(weights)
            step = np.zeros_like(z)
            step[rounded:] = np.linalg.lstsq(slopes[:, rounded:] * root[:, None], -error * root, rcond=None)[0]
            trials = [z + step / 2**k for k in range(12)]
            z = trials[np.argmin([weights @ linearize(trial)[0] ** 2 for trial in trials])]
            weights *= np.abs(linearize(z)[0])
            weights = weights / weights.max() + 1e-6
        z[rounded] = np.float32(z[rounded])
    print(f"{name} (error {np.abs(linearize(z)[0]).max():.1e})")
    print("  p:", ", ".join(map(str, z[:p_terms].astype(np.float32))))
    print("  q: 1,", ", ".join(map(str, z[p_terms:].astype(np.float32))))


def turn_pieces() -> list[float]:
    """1/2π as five pieces of 28 bits and a rest, from Machin's formula."""
    pi = sum(
        Fraction(factor * (-1) ** k, (2 * k + 1) * base ** (2 * k + 1))
        for factor, base in [(16, 5), (-4, 239)]
        for k in range(60)
    )
    rest = 1 / (2 * Fraction(pi))
    pieces = []
    for last_bit in range(30, 143, 28):
        pieces.append(Fraction(round(rest * 2**last_bit), 2**last_bit))
        rest -= pieces[-1]
    return [float(piece) for piece in [*pieces, rest]]


def main() -> None:
    r = grid(-0.3467, 0.3467)
    fit("exp", r, np.expm1(r) / r, np.abs(r) / np.exp(r), 5, np.float32)

    f = grid(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    fit("log", f, (np.log1p(f) - f) / f**2, np.abs(f**2 / np.log1p(f)), 8, np.float32)

    x = grid(0, 3.92)
    fit_saturating("erf", x, np.vectorize(math.erf)(x), [1.12838, -0.5926, 0.2038], 9)
    x = grid(0, 9.5)
    fit_saturating("tanh", x, np.tanh(x), [1, 0.028, 0.132, 0.0028, 0.0032], 6)

    e = grid(0.75, 0.84375)
    fit("sqrt", e, e**-0.5, e**0.5, 3, np.float32)

    s = grid(0, 0.1716)
    ratio = 2 * np.arctanh(s) / math.log(2) / s
    fit("pow, log2", s**2, ratio, 1 / ratio, 5, float)
    r = grid(-0.5, 0.5)
    fit("pow, exp2", r, np.expm1(r * math.log(2)) / r, np.abs(r) / 2**r, 6, float)

    r = grid(0, 0.2501)
    ratio = np.sin(2 * np.pi * r) / r
    fit("sin", r**2, ratio, 1 / ratio, 5, float)
    print("1/2π:", ", ".join(map(str, turn_pieces())))


if __name__ == "__main__":
    main()
