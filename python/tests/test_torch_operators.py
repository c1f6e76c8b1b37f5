"""Each lowering gives eager PyTorch's answers and gradients, and none is left to PyTorch."""

import math

import pytest
import torch
from torch.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error::eggja.torch.FallbackWarning")
INF, NAN = math.inf, math.nan


def agrees(function, *operands, **tolerances):
    """`function` gives a list of tensors. Their gradients are compared too, if an operand asks for one."""
    compiled = torch.compile(function, backend="eggja", fullgraph=True, dynamic=False)
    got, wanted = compiled(*operands), function(*operands)
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)
    if leaves := [operand for operand in operands if operand.requires_grad]:
        weights = [torch.randn_like(result) for result in wanted]
        gradients = [torch.autograd.grad(results, leaves, weights) for results in (got, wanted)]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def normal(*shape):
    return torch.randn(shape, requires_grad=True)


def test_floats_at_their_edges():
    def function(x, y):
        unary = "abs sign floor ceil round trunc sqrt rsqrt exp expm1 exp2 log log2 log10 log1p erf tanh sigmoid relu"
        results = [getattr(torch, name)(x) for name in unary.split()]
        results += [x.isnan(), x.isinf(), x.maximum(y), x.clamp(-1, 2), x.clamp(max=y), x % y, x.fmod(y), x**2, x**-0.5]
        return [*results, x < y, x != y, x.add(y, alpha=3), 2 - x, x.div(y, rounding_mode="trunc"), x.bool()]

    x = torch.tensor([0.0, -0.0, 1e-6, -2.5, 2.5, 0.5, 7, INF, -INF, NAN])
    agrees(function, x, torch.tensor([1.0, 2, -3, 2, -2, NAN, 0, 5, 5, 5]), rtol=1e-5, atol=0)


def test_integers_booleans_and_promotion():
    def function(n, m, b, small):
        results = [n // m, n % m, n.div(m, rounding_mode="trunc"), n / m, n * 0.5, n > 0.5, n & m, ~n, n**2, n.sign()]
        results += [b + b, b * n, ~b, b.logical_xor(n), b.sum(), b.any(), b.all(), b.cumsum(0), b < (n > 0)]
        return [*results, small + small, small.sum(), small + n, torch.where(b, n, 0.25), n.double() * 0.1]

    n, m = torch.tensor([7, -7, 7, -7, 0, 2**40]), torch.tensor([2, 2, -2, -2, 5, 3])
    agrees(function, n, m, n > 3, torch.tensor([200, 1, 255, 0, 9, 128], dtype=torch.uint8))


def test_half_floats_compute_in_f32():
    def function(x, y):
        return [x * 1e-3 + x, x.softmax(1), x.sum(1), x @ x.T, y.sigmoid(), y.mean(), y.float() + x, x == 0.1]

    agrees(function, torch.randn(3, 40).half(), torch.randn(3, 40).bfloat16())


def test_folds():
    def function(x, ties):
        results = [x.sum((0, 2)), x.mean(), x.amax(1, keepdim=True), x.prod(0), x.cumsum(-1), x.var(1), x.norm(dim=2)]
        return [*results, *x.max(2), *ties.min(1), ties.argmax(), ties.argmax(0), ties.argmin(1, keepdim=True)]

    agrees(function, torch.randn(2, 3, 4), torch.tensor([[1, 3, 3, 1], [2, NAN, 0, NAN], [-INF] * 4]))


def test_movement():
    def function(x):
        changed = x.clone()
        changed[:, 1] = 5
        changed[..., 1::2] *= 2
        results = [
            x.flip(0, 2),
            x.repeat(2, 1, 1, 2),
            x.roll(1, 2),
            F.pad(x, (1, -2, 0, 1), value=3),
            x.tril(),
            changed,
        ]
        parts = x.split([1, 3], dim=-1)
        return [*results, torch.cat([parts[1], x.new_zeros(0), parts[0]], 2), x[-1, -2:, ::3] + torch.arange(1, 2, 0.5)]

    agrees(function, normal(2, 3, 4))


def test_indexing():
    def function(x, rows, wide):
        written = x.clone()
        written[1, rows[:2]] = -x[0, :2]
        written[x > 1] = 0
        results = [F.embedding(wide, x[0], padding_idx=1), x[rows % 2, :, -rows], x[:, wide, wide], written]
        results += [x[0].gather(1, wide), x[0].scatter_add(0, wide, x[1, :2, :2]), x.index_select(2, rows)]
        return [*results, F.cross_entropy(x[0], torch.tensor([3, -100, 0]))]

    agrees(function, normal(2, 3, 4), torch.tensor([2, 0, 2]), torch.tensor([[0, 1], [2, 2]]))


def test_normalizations():
    def function(x, scale, shift, mean):
        results = [F.layer_norm(x, [4], scale, shift), F.group_norm(x, 2, scale, shift), F.rms_norm(x, [4], scale)]
        results += [F.batch_norm(x, mean, mean.exp(), scale, shift), F.batch_norm(x, None, None, training=True)]
        return [*results, F.gelu(x), F.gelu(x, approximate="tanh"), F.hardswish(x), F.linear(x, x[0], shift)]

    agrees(function, normal(2, 4, 4), normal(4), normal(4), torch.randn(4))


def test_attention():
    def function(q, k, v, allowed):
        attend = F.scaled_dot_product_attention
        return [attend(q, k, v, is_causal=True, enable_gqa=True), attend(q[:, :2], k, v, allowed, scale=0.3)]

    allowed = torch.tensor([[True, False, True, True], [False] * 4, [True] * 4])
    agrees(function, normal(1, 4, 3, 4), normal(1, 2, 4, 4), normal(1, 2, 4, 4), allowed)


def test_convolutions():
    def function(x, weight, bias):
        strided = F.conv2d(x, weight, bias, stride=(2, 1), padding=(1, 3), dilation=(1, 2), groups=2)
        spread = F.conv_transpose1d(x[..., 0], weight[..., 0], stride=3, padding=1, output_padding=2)
        return [strided, spread, F.conv_transpose1d(x[..., 0], weight[..., 0], padding=2, output_padding=2, dilation=3)]

    agrees(function, normal(2, 4, 6, 5), normal(4, 2, 3, 2), normal(4), rtol=1e-4, atol=1e-4)


def test_pools():
    def function(x):
        results = [F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, False)]
        return [*results, F.adaptive_avg_pool2d(x[0], (3, 2)), F.interpolate(x, scale_factor=2)]

    agrees(function, normal(1, 2, 6, 4))
    floor = torch.full((1, 4, 4), -INF)
    agrees(lambda x: list(F.max_pool2d(x, 2, 1, 1, 2, return_indices=True)), floor)
