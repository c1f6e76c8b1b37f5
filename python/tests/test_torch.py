"""The `torch.compile` back end, and a training step as one program."""

import copy
import subprocess
import sys
import warnings

import eggja
import eggja.torch
import pytest
import torch
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.filterwarnings(
    "error::eggja.torch.FallbackWarning", "error::eggja.BuildWarning", "ignore:Eggja leaves to PyTorch. bernoulli.p$"
)


@pytest.fixture
def calls(monkeypatch):
    """The session, the feed and the outputs of each call of a session."""
    seen, run = [], eggja.InferenceSession.run

    def watched(session, names, feed):
        outputs = run(session, names, feed)
        seen.append((session, feed, list(outputs)))
        return outputs

    monkeypatch.setattr(eggja.InferenceSession, "run", watched)
    return seen


def addresses(arrays):
    return {array.ctypes.data for array in arrays}


def test_eggja_does_not_import_pytorch():
    subprocess.run([sys.executable, "-c", "import eggja, sys; assert 'torch' not in sys.modules"], check=True)


@torch.no_grad()
def test_tensors_are_shared_and_parameters_are_followed(calls):
    model = nn.Conv2d(3, 4, 1).to(memory_format=torch.channels_last)
    compiled = torch.compile(model, backend="eggja", options={"threads": 1}, dynamic=False)
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    first = compiled(x)
    _, feed, outputs = calls[0]
    assert addresses(feed.values()) == {x.data_ptr(), model.weight.data_ptr(), model.bias.data_ptr()}
    assert all(array.flags.c_contiguous for array in feed.values())
    assert addresses(outputs) == {first.data_ptr()} and first.stride() == model(x).stride()

    before = first.clone()
    model.weight.data.mul_(2)
    model.bias = nn.Parameter(torch.ones(4))
    torch.testing.assert_close(compiled(x), model(x))
    assert torch.equal(first, before) and calls[1][0] is calls[0][0]


def test_one_build_serves_a_range_of_shapes(calls):
    def function(x, start):
        return (x.flatten(0, 1).softmax(0) / x.shape[1])[start : start + 2] * start

    compiled = torch.compile(function, backend="eggja", dynamic=True)
    for rows, columns, start in [(3, 7, 2), (4, 5, 9), (2, 8, 3), (3, 20, 50), (4, 9, 4)]:
        x = torch.randn(rows, columns)
        torch.testing.assert_close(compiled(x, start), function(x, start))
    assert len(calls) == 5 and len({session for session, *_ in calls}) == 2


def test_dimensions_are_built_as_one_while_they_are_equal(calls):
    def function(query, keys, values, other):
        return F.scaled_dot_product_attention(query, keys, values), other.sum()

    compiled = torch.compile(function, backend="eggja")
    for tokens, others in [(5, 5), (7, 7), (6, 3), (8, 8)]:
        tensors = [torch.randn(1, 2, length, 4) for length in (1, tokens, tokens, others)]
        for tensor in tensors[1:]:
            torch._dynamo.mark_dynamic(tensor, 2)
        torch.testing.assert_close(compiled(*tensors), function(*tensors))
    assert len(calls) == 4 and len({session for session, *_ in calls}) == 2


def test_what_is_left_to_pytorch_is_said_once(calls):
    def function(x):
        ordered = (x * 2).sort().values
        return (ordered + 1).T, ordered.lgamma().sort(0).values

    x = torch.rand(3, 4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for again in (function, lambda x: function(x)):
            torch.testing.assert_close(torch.compile(again, backend="eggja")(x), function(x), check_stride=True)
    said = [str(each.message) for each in caught if each.category is eggja.torch.FallbackWarning]
    assert said == ["Eggja leaves to PyTorch: sort.default; lgamma.default"]
    assert len(calls) == 4


def test_inputs_change_in_place_unless_pytorch_would_raise():
    def function(cache, count, index):
        cache.index_copy_(0, index, cache[:2] + 1)
        count += 1
        return cache.sum()

    compiled, ours = torch.compile(function, backend="eggja"), (torch.randn(4, 3), torch.zeros(()))
    theirs = copy.deepcopy(ours)
    torch.testing.assert_close(compiled(*ours, torch.tensor([3, 0])), function(*theirs, torch.tensor([3, 0])))
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(*ours, torch.tensor([0, 4]))
    torch.testing.assert_close(ours, theirs)


def test_a_limit_that_nothing_fits_and_an_unknown_option_are_errors():
    with pytest.raises(Exception, match="no plan fits the memory limit of 8 bytes"):
        torch.compile(lambda x: x.exp(), backend="eggja", options={"memory_limit": 8})(torch.ones(64))
    with pytest.raises(Exception, match="unexpected keyword `thread`; did you mean `threads`"):
        torch.compile(lambda x: x.sin(), backend="eggja", options={"thread": 1})(torch.ones(64))


def training(make_optimizer, **options):
    """Two equal models with their optimizers and steps, of which the second is compiled."""
    first = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Dropout(0.25), nn.Linear(4, 5, bias=False))
    first[3].weight = first[0].weight
    first[1].bias.requires_grad_(False)

    def parts(model):
        optimizer = make_optimizer(model.parameters())

        def step(tokens):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(tokens), tokens.flip(0))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return {"loss": loss.detach()}

        return [model, optimizer, step]

    eager, ours = parts(first), parts(copy.deepcopy(first))
    ours[2] = eggja.torch.compile_step(ours[2], *ours[:2], **options)
    return eager, ours


@pytest.mark.parametrize(
    ("make_optimizer", "builds"),
    [
        (lambda parameters: torch.optim.AdamW(parameters), 1),
        (lambda parameters: torch.optim.SGD(parameters, momentum=0.9), 2),
    ],
)
def test_a_whole_step_follows_eager_pytorch(make_optimizer, builds, calls):
    both = training(make_optimizer)
    schedulers = [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 20 * n) for _, optimizer, _ in both]
    for number in range(4):
        tokens, found = torch.randint(5, (6,)), []
        for (model, optimizer, step), scheduler in zip(both, schedulers, strict=True):
            torch.manual_seed(number)
            found.append((step(tokens), model.state_dict(), optimizer.state_dict()["state"]))
            scheduler.step()
        torch.testing.assert_close(*found)
    assert len(calls) == 4 and len({session for session, *_ in calls}) == builds

    model, _, step = both[1]
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(IndexError):
        step(torch.tensor([0, 1, 2, 3, 4, 5]))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_step_may_have_sizes_that_depend_on_data():
    model, x = nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 2.0], [-3.0, 4.0], [5.0, 6.0]])
    optimizer, before = torch.optim.SGD(model.parameters(), lr=1), model.weight.detach().clone()

    def step(x):
        optimizer.zero_grad()
        model(x)[x[:, 0] > 0].sum().backward()
        optimizer.step()

    with pytest.warns(eggja.torch.FallbackWarning, match="size that depends on data"):
        eggja.torch.compile_step(step, model, optimizer)(x)
    torch.testing.assert_close(model.weight.detach(), before - (x[0] + x[2]))


def test_a_step_that_is_not_one_program_is_refused():
    model, count = nn.Linear(2, 1), torch.zeros(())
    optimizer = torch.optim.SGD(model.parameters())
    faults = {
        "must call `zero_grad`": lambda loss: None,
        "depends on a tensor's value": lambda loss: optimizer.zero_grad() if loss > 0 else None,
        "gives a number": lambda loss: optimizer.zero_grad() or loss.item(),
        "changes a tensor that is not the model's": lambda loss: optimizer.zero_grad() or count.add_(loss.detach()),
        "step the scheduler outside": lambda loss: optimizer.zero_grad() or optimizer.param_groups[0].update(lr=1),
    }
    for message, fault in faults.items():
        step = eggja.torch.compile_step(lambda x, fault=fault: fault(model(x).sum()), model, optimizer)
        with pytest.raises(eggja.InvalidArgument, match=message):
            step(torch.ones(2))
    assert count == 0 and optimizer.param_groups[0]["lr"] == 1e-3 and isinstance(model.weight, nn.Parameter)
