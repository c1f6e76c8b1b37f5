"""Scaled dot-product attention over `[batch, head, token, width]`, and its gradients."""

import math

import torch

from .._text import Operand, Value, require
from .table import Call, aten, lowers

KEYS = 3


def shared(x: Value, heads: int) -> Value:
    """Keys or values, with each head repeated for the heads of the queries that share it."""
    batch, own, *rest = x.shape
    if own == heads:
        return x.wide()
    grouped = x.wide().reshape([batch, own, 1, *rest]).broadcast([batch, own, heads // own, *rest])
    return grouped.reshape([batch, heads, *rest])


def scale_of(query: Value, scale: Operand | None) -> Operand:
    if scale is not None:
        return scale
    return 1 / query.text.operand(query.shape[-1], torch.float64).then("sqrt")


def scores(query: Value, key: Value, is_causal: bool, mask: Value | None, scale: Operand | None) -> Value:
    found = query.wide().contract("bhqd,bhkd->bhqk", shared(key, query.shape[1])) * scale_of(query, scale)
    if is_causal:
        queries, keys = map(query.text.iota, found.shape[2:])
        found = keys.then("le", queries.along(0, 2)).select(found, -math.inf)
    if mask is None:
        return found
    return mask.select(found, -math.inf) if mask.dtype == torch.bool else found + mask


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attend(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Operand | None,
) -> tuple[Value, Value]:
    """The result, and the logarithm of each row's sum of exponentials."""
    require(dropout == 0, "with dropout")
    found = scores(query, key, is_causal, mask, scale)
    peak = found.fold("max", [KEYS])
    powers = (found - peak).then("exp")
    total = powers.fold("sum", [KEYS])
    result = (powers / total).contract("bhqk,bhkd->bhqd", shared(value, query.shape[1]))
    log_total = peak + total.then("log")
    if mask is None:
        return result, log_total
    # A query that may see no key gives zeros.
    is_blind = peak.then("eq", -math.inf)
    return is_blind.select(0, result), is_blind.select(0, log_total)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attend_backward(
    _: Call,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    log_total: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Operand | None,
) -> tuple[Value, Value, Value]:
    require(dropout == 0, "with dropout")
    gradient, heads = gradient.wide(), query.shape[1]
    weights = (scores(query, key, is_causal, mask, scale) - log_total.reshape([*log_total.shape, 1])).then("exp")
    of_weights = gradient.contract("bhqd,bhkd->bhqk", shared(value, heads))
    of_scores = weights * (of_weights - (gradient * result).fold("sum", [3])) * scale_of(query, scale)

    def summed(x: Value, like: Value) -> Value:
        batch, own, *rest = like.shape
        return x if own == heads else x.reshape([batch, own, heads // own, *rest]).fold("sum", [2])

    return (
        of_scores.contract("bhqk,bhkd->bhqd", shared(key, heads)),
        summed(of_scores.contract("bhqk,bhqd->bhkd", query.wide()), key),
        summed(weights.contract("bhqk,bhqd->bhkd", gradient), value),
    )
