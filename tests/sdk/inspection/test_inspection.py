import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import luminal as lm
from luminal import inspection
from luminal.inspection.steps import Repeat, fold, steps
from tests.decoders import decoder


def layers(*widths, name=None):
    """A residual block for each width, between vectors of 8."""
    graph = lm.Graph(name)
    x = graph.input("x", ("batch", 8))
    for width in widths:
        up, down = (graph.constant(np.ones(s, np.float32)) for s in ((8, width), (width, 8)))
        x = x + (x @ up).tanh() @ down
    x.retrieve("y")
    return graph


def folded(graph):
    return fold(steps(graph.program(), {"batch": 1}))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_figures_of_a_small_network_are_those_worked_out_by_hand():
    facts = inspection.inspect(layers(32).bundle(), {"batch": 10})
    assert (facts.parameters, facts.weight_bytes) == (512, 2048)
    assert facts.flops == 10 * (2 * 8 * 32 + 32 + 2 * 32 * 8 + 8)
    assert facts.activation_bytes == 10 * 4 * (8 + 32 + 32)  # x, and both sides of the tanh
    assert (facts.batch_axis, facts.not_batched_because) == ("batch", None)


def test_a_convolution_counts_as_it_does_in_pytorch():
    module, x = torch.nn.Conv2d(4, 6, 3, 2, 1, groups=2, bias=False), torch.zeros(2, 4, 9, 9)
    with FlopCounterMode(display=False) as counter:
        module(x)
    bundle = lm.from_torch(module, (x,)).bundle()
    assert inspection.inspect(bundle).flops == counter.get_total_flops()
    assert "convolution" in Page(inspection.html(bundle)).texts


def test_a_loop_counts_once_for_each_step():
    graph = lm.Graph()
    x = graph.input("x", ("length", 3))
    graph.scan(x.shape[0], lambda i, total: total + x[i], graph.zeros((3,)))[0].retrieve("y")
    facts = inspection.inspect(graph.bundle(), {"length": 7})
    assert (facts.flops, facts.batch_axis) == (21, None)
    assert dict(facts.rows())["Batched"].startswith("no: ")
    assert "scan of length steps" in Page(inspection.html(graph.bundle())).texts


def test_a_size_outside_its_range_is_refused():
    graph = lm.Graph()
    graph.input("x", (lm.dim("n", 1, 8),)).retrieve("y")
    with pytest.raises(lm.InputError, match=r"nearest it takes is \{'n': 8\}"):
        inspection.inspect(graph.bundle(), {"n": 9})


def test_equal_blocks_are_drawn_once_and_keep_their_edges():
    shown, repeats = folded(layers(*[16] * 5))
    assert [(step.label, step.sources) for step in shown] == [
        ("input x", ()),
        ("matmul", (0,)),
        ("tanh", (1,)),
        ("matmul", (2,)),
        ("add", (0, 3)),
        ("output y", (4,)),
    ]
    assert repeats == [Repeat(start=1, length=4, count=5)]


def test_only_blocks_of_the_same_shapes_fold_together():
    assert [repeat.count for repeat in folded(layers(16, 16, 16, 24, 32, 32))[1]] == [3, 2]
    assert folded(layers(16, 24, 32))[1] == []


def test_the_layers_of_a_decoder_fold_although_each_has_its_own_caches():
    program = decoder(layers=6)
    _, repeats = fold(steps(program, program.paging.sizes(1, 1, 32)))
    assert max(repeat.count for repeat in repeats) >= 5


def test_a_graph_whose_output_is_a_weight_can_be_drawn():
    graph = lm.Graph()
    graph.input("unused", (2,))
    graph.constant([1.0, 2.0]).retrieve("y")
    assert {"input unused", "output y"} <= set(Page(inspection.html(graph.bundle())).texts)


def test_the_page_fetches_nothing_and_names_stay_text():
    name = "<script>$drawing</script>"
    graph = layers(16, 16, name=name)
    (graph.outputs["y"] * graph.constant(np.ones(8, np.float32), name=name)).retrieve(name)
    text = inspection.html(graph.bundle())
    page = Page(text)
    assert {name, f"output {name}"} <= set(page.texts)
    assert page.tags.isdisjoint({"script", "link", "img", "iframe"})
    assert not re.search(r"https?:|url\(|@import", text)
