import numpy as np
import pytest

import luminal as lm
from tests.sdk.running import FLOATS, draws, run, same

ACTIVATIONS = """relu relu6 hardtanh leaky_relu gelu silu softplus mish logsigmoid elu celu selu
softsign hardsigmoid hardswish sigmoid tanh"""


def free(x, count):
    """The batch and the last `count` axes of `x`, to be made dynamic."""
    return {"x": [*range(x.ndim - count - 1), *range(x.ndim - count, x.ndim)]}


@pytest.mark.parametrize(
    "expression",
    [
        *[f"F.{name}(x)" for name in ACTIVATIONS.split()],
        "F.gelu(x, approximate='tanh'), F.softplus(x, 2, 1), F.elu(x, 0.5), F.celu(x, 2)",
        "F.glu(lib.cat([x, -x], 1), 1), F.prelu(x, w), F.leaky_relu(x, 0.3)",
        "F.layer_norm(x, x.shape[1:]), F.layer_norm(x.movedim(1, -1), (6,), w, b, 1e-3)",
        "F.rms_norm(x, x.shape[1:]), F.rms_norm(x.movedim(1, -1), (6,), w, 1e-3)",
        "F.group_norm(x, 2), F.group_norm(x, 3, w, b), F.instance_norm(x, weight=w, bias=b)",
        "F.batch_norm(x, b, w.abs() + 1), F.batch_norm(x, w, b.abs() + 1, w, b, eps=0.1)",
        "F.normalize(x), F.normalize(x, 1, -1), F.normalize(x * 0, eps=1e-3)",
        "F.cosine_similarity(x, x.flip(1)[:1])",
    ],
)
def test_activations_and_norms_match_pytorch(expression):
    for dtype, draw in zip(FLOATS, draws(expression, 4), strict=True):
        x = draw.array((draw.int(1, 4), 6, *draw.ints(draw.int(1, 2), 3, 5)), dtype)
        w, b = draw.array((6,), dtype), draw.array((6,), dtype)
        same(expression, x=x, w=w, b=b, dynamic={"x": [0, 2, 3]})


def test_lookups_match_pytorch():
    (draw,) = draws("lookups", 1)
    ids, table = draw.indices((2, 3), 0, 5), draw.array((5, 4))
    same("F.embedding(ids, table), F.one_hot(ids, 7)", ids=ids, table=table)


@pytest.mark.parametrize(
    "arguments",
    [
        "k, v",
        "k, v, mask",
        "k, v, added",
        "k, v, is_causal=True",
        "k, v, scale=0.3",
        "k[:, :2], v[:, :2], enable_gqa=True",
    ],
)
def test_attention_matches_pytorch(arguments):
    for dtype, draw in zip(FLOATS, draws(arguments, 4), strict=True):
        queries, keys = draw.ints(2, 1, 7)
        same(
            f"F.scaled_dot_product_attention(q, {arguments})",
            q=draw.array((2, 4, queries, 3), dtype),
            k=draw.array((2, 4, keys, 3), dtype),
            v=draw.array((2, 4, keys, 5), dtype),
            mask=draw.array((2, 1, queries, keys), "bool"),
            added=draw.array((queries, keys), dtype),
            dynamic={"q": [0, 2], "k": [0, 2], "v": [0, 2], "mask": [0, 2, 3], "added": [0, 1]},
        )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("count", [1, 2, 3])
def test_convolutions_match_pytorch(count):
    for draw in draws(f"conv {count}", 10):
        groups, inputs, outputs = draw.ints(3, 1, 3)
        dtype = draw.pick("float32", "float64")
        x = draw.array((*draw.shape(0, 1), groups * inputs, *draw.ints(count, 5, 7)), dtype)
        same(
            f"F.conv{count}d(x, w, b, stride, padding, dilation, groups), "
            f"F.conv{count}d(x, w, None, 1, 'same', dilation, groups)",
            x=x,
            w=draw.array((groups * outputs, inputs, *draw.ints(count, 1, 3)), dtype) / 4,
            b=draw.array((groups * outputs,), dtype),
            stride=draw.ints(count, 1, 3),
            padding=draw.pick(1, "valid", draw.ints(count, 0, 2)),
            dilation=draw.ints(count, 1, 2),
            groups=groups,
            dynamic=free(x, count),
        )


@pytest.mark.parametrize("count", [1, 2, 3])
def test_transposed_convolutions_match_pytorch(count):
    for draw in draws(f"transposed {count}", 8):
        groups, inputs, outputs = draw.ints(3, 1, 2)
        x = draw.array((*draw.shape(0, 1), groups * inputs, *draw.ints(count, 3, 4)))
        stride = draw.ints(count, 1, 3)
        same(
            f"F.conv_transpose{count}d(x, w, b, stride, padding, extra, groups, dilation)",
            x=x,
            w=draw.array((groups * inputs, outputs, *draw.ints(count, 1, 3))) / 4,
            b=draw.array((groups * outputs,)),
            stride=stride,
            padding=draw.ints(count, 0, 1),
            extra=[draw.int(0, step - 1) for step in stride],
            dilation=draw.ints(count, 1, 2),
            groups=groups,
            dynamic=free(x, count),
        )


@pytest.mark.parametrize("count", [1, 2, 3])
def test_pooling_matches_pytorch(count):
    for draw in draws(f"pool {count}", 12 // count):
        x = draw.array((*draw.shape(1, 2), *draw.ints(count, 5, 9)))
        kernel = draw.ints(count, 1, 3)
        same(
            f"F.max_pool{count}d(x, kernel, stride, padding, gap, ceil_mode=up, "
            "return_indices=True),"
            f"F.avg_pool{count}d(x, kernel, stride, padding, up, counted),"
            f"F.max_pool{count}d(x, 2), F.avg_pool{count}d(x, 2),"
            f"F.adaptive_avg_pool{count}d(x, bins), F.adaptive_max_pool{count}d(x, bins)",
            x=x,
            kernel=kernel,
            stride=draw.ints(count, 1, 4),
            padding=[draw.int(0, size // 2) for size in kernel],
            gap=draw.ints(count, 1, 2),
            up=draw.pick(True, False),
            counted=draw.pick(True, False),
            bins=draw.pick(1, draw.ints(count, 1, 11)),
        )


def test_a_window_far_larger_than_its_input_reads_only_the_input():
    same(
        "F.avg_pool2d(x, 40000, ceil_mode=True), F.avg_pool2d(x, (9, 3), None, 1, True), "
        "F.max_pool2d(x, 20000, 40000, 0, 2, ceil_mode=True, return_indices=True)",
        x=draws("global", 1)[0].array((2, 3, 5, 6)),
        dynamic={"x": [0]},
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_matches_pytorch(mode):
    for draw in draws(mode, 10):
        count = draw.int(1, 3)
        x, amounts = draw.array((2, 3, *draw.ints(count, 4, 6))), draw.ints(2 * count, -1, 2)
        value = draw.pick(None, -np.inf, 2) if mode == "constant" else None
        same("F.pad(x, amounts, mode, value)", x=x, amounts=amounts, mode=mode, value=value)


@pytest.mark.parametrize(
    ("mode", "count"),
    [
        *[("nearest", 1), ("nearest", 2), ("nearest-exact", 2), ("area", 2)],
        *[("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)],
    ],
)
def test_resizing_matches_pytorch(mode, count):
    for draw in draws(f"{mode} {count}", 8):
        same(
            "F.interpolate(x, size, None, mode, corners), "
            "F.interpolate(x, None, factor, mode, corners, recompute)",
            x=draw.array((2, 3, *draw.ints(count, 2, 8))),
            size=draw.ints(count, 1, 12),
            factor=draw.pick(0.5, 0.75, 1.5, 2, 2.5, 3),
            mode=mode,
            corners=draw.pick(True, False) if "linear" in mode or "cubic" in mode else None,
            recompute=draw.pick(True, None),
        )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiased_resizing_matches_pytorch(mode):
    for draw in draws(f"antialias {mode}", 8):
        same(
            "F.interpolate(x, size, mode=mode, align_corners=corners, antialias=True), "
            "F.interpolate(x, scale_factor=0.4, mode=mode, antialias=True)",
            x=draw.array((2, 3, *draw.ints(2, 5, 12))),
            size=draw.ints(2, 2, 14),
            mode=mode,
            corners=draw.pick(True, False),
            dynamic={"x": [0]},
        )


def test_pixel_shuffles_match_pytorch():
    x = np.arange(2 * 8 * 4 * 6).reshape(2, 8, 4, 6)
    same("F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)", x=x)


def test_padding_may_differ_on_the_two_sides_of_an_axis():
    graph = lm.Graph()
    x = graph.constant([[1.0, 2.0, 3.0]])
    lm.nn.functional.conv1d(x, graph.ones((1, 1, 2)), padding=[(1, 0)]).retrieve("summed")
    lm.nn.functional.avg_pool1d(x, 2, 1, [(0, 1)], count_include_pad=False).retrieve("averaged")
    outputs = run(graph)
    assert outputs["summed"].tolist() == [[1, 3, 5]]
    assert outputs["averaged"].tolist() == [[1.5, 2.5, 3]]
