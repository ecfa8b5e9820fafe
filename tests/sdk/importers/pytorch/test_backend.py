import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import luminal as lm
from luminal.importers.pytorch import backend


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    """The graphs that the backend has compiled."""
    graphs = []

    def recording(graph, **options):
        graphs.append(graph)
        return lm.compile(graph, **options)

    monkeypatch.setattr(backend, "compile", recording)
    torch._dynamo.reset()
    return graphs


def test_one_compilation_serves_every_batch_size(compilations):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    compiled = torch.compile(module, backend="luminal", dynamic=True, fullgraph=True)
    with torch.no_grad():
        for x in (torch.randn(3, 5, 8), torch.randn(6, 9, 8)):
            assert_close(compiled(x), module(x))
    (graph,) = compilations
    assert [x.dtype for x in graph.inputs.values()].count("float32") == 1


@pytest.mark.long
@pytest.mark.parametrize("gradients", [False, True])
def test_attention_takes_masks_with_or_without_gradients(gradients):
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)

    def function(x, padding, causal):
        return attention(x, x, x, padding), layer(x, causal, padding)

    layer.eval()
    arguments = torch.randn(2, 3, 8), torch.arange(3) > torch.tensor([[1], [2]])
    arguments += (torch.ones(3, 3).triu(1).bool(),)
    with torch.set_grad_enabled(gradients):
        assert_close(torch.compile(function, backend="luminal")(*arguments), function(*arguments))


@pytest.mark.long
def test_gradients_flow_through_attention():
    def function(q):
        return nn.functional.scaled_dot_product_attention(q, q.sin(), q, is_causal=True).square()

    q = torch.randn(2, 2, 5, 4, requires_grad=True)
    compiled = torch.compile(function, backend="luminal")
    assert_close(*(torch.autograd.grad(f(q).sum(), q) for f in (compiled, function)))


def test_weights_that_change_are_followed_without_compiling_each_time(compilations):
    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    compiled = torch.compile(module, backend="luminal")
    with torch.no_grad():
        for change in (lambda w: w, lambda w: w.data.mul_(2), lambda w: w[1, 2].add_(1)):
            change(module.weight)
            assert_close(compiled(x), module(x))
    assert len(compilations) == 2


def test_gradients_flow_through_a_compiled_block():
    eager = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU())
    module, x = copy.deepcopy(eager), torch.randn(5, 3)
    torch.compile(module, backend="luminal")(x).square().sum().backward()
    eager(x).square().sum().backward()
    assert_close([p.grad for p in module.parameters()], [p.grad for p in eager.parameters()])


def test_a_function_may_take_numbers_change_its_argument_and_return_views():
    def function(x, shift):
        x.add_(shift)
        return (x * 2).T, x.size(0) + shift

    compiled = torch.compile(function, backend="luminal", dynamic=True)
    for shift in (3, -4):
        ours, theirs = (torch.ones(2 + abs(shift), 2, dtype=torch.bfloat16) for _ in range(2))
        assert_close((compiled(ours, shift), ours), (function(theirs, shift), theirs))


def test_an_unsupported_operator_is_refused_and_not_run_by_pytorch():
    compiled = torch.compile(lambda x: x.lgamma() + x.digamma(), backend="luminal")
    with pytest.raises(lm.UnsupportedError, match=r"(?s)lgamma.*digamma"):
        compiled(torch.ones(2))
