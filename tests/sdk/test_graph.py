import subprocess
import sys
import traceback

import numpy as np
import pytest

import luminal as lm
from luminal.ir import interpreter
from luminal.ir.node import toposort
from luminal.nn import functional as F
from tests.sdk.running import run


def test_importing_the_package_loads_no_library():
    script = "import sys, luminal; print({'numpy', 'httpx', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_every_public_name_resolves():
    assert all(getattr(lm, name) for name in lm.__all__)
    assert not hasattr(lm, "missing")


def test_a_graph_executes_on_the_data_that_was_last_set():
    graph = lm.Graph()
    a = graph.tensor((3, 1)).set([[1.0], [2.0], [3.0]])
    b = graph.tensor((1, 4)).set([[1.0, 2.0, 3.0, 4.0]])
    c = a.matmul(b).retrieve()
    graph.compile()
    graph.execute()
    assert c.numpy().tolist() == [[1, 2, 3, 4], [2, 4, 6, 8], [3, 6, 9, 12]]
    a.set([[0], [0], [-1]])
    total = c.sum().retrieve()
    graph.execute()
    assert (c.numpy()[2].tolist(), total.numpy()) == ([-1, -2, -3, -4], -10)


def test_a_graph_is_saved_loaded_compiled_and_called_by_name(tmp_path):
    graph = lm.Graph()
    x = graph.input("x", ("batch", 2), dtype="float32")
    (x @ graph.constant(np.eye(2, dtype=np.float32))).softmax(-1).retrieve("y")
    x.retrieve("again")
    graph.save(tmp_path / "graph.lmg")
    model = lm.compile(lm.load(tmp_path / "graph.lmg"), "cpu", 0, precision="exact", threads=2)
    outputs = model({"x": np.log(np.float32([[1, 3], [2, 2]]))})
    assert list(outputs) == ["y", "again"]
    np.testing.assert_allclose(outputs["y"], [[0.25, 0.75], [0.5, 0.5]], 1e-6)


def test_display_opens_a_browser_unless_it_is_given_a_path(tmp_path, monkeypatch):
    opened, graph = [], lm.Graph()
    monkeypatch.setattr("webbrowser.open", opened.append)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    graph.input("pixels", (2,)).exp().retrieve("y")
    shown, saved = graph.display(), graph.display(tmp_path / "drawing.html")
    assert opened == [shown.as_uri()]
    assert "pixels" in shown.read_text() and shown.read_text() == saved.read_text()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_requirement_on_the_sizes_refuses_a_call_with_its_reason(compiled):
    graph = lm.Graph()
    x = graph.input("x", ("n",)).retrieve("y")
    graph.require(-(x.shape[0] % 2), "samples come in pairs")
    assert run(graph, {"x": np.ones(2, np.float32)}, compiled=compiled)["y"].tolist() == [1, 1]
    with pytest.raises(lm.InputError, match="n = 3: samples come in pairs"):
        run(graph, {"x": np.ones(3, np.float32)}, compiled=compiled)


def test_a_saved_graph_keeps_its_names_its_ranges_and_the_data_that_was_set(tmp_path):
    graph = lm.Graph("scaler")
    x = graph.input("x", (lm.dim("batch", 1, 2), 2))
    (x * graph.tensor((2,)).set([10, 100]) + graph.input("y", ("batch", 1))).retrieve("z")
    graph.save(tmp_path / "graph.lmg")
    loaded = lm.load(tmp_path / "graph.lmg")
    assert (loaded.bundle().name, list(loaded.inputs)) == ("scaler", ["x", "y"])
    ones = np.ones((3, 2), np.float32)
    assert run(loaded, {"x": ones[:1], "y": ones[:1, :1]})["z"].tolist() == [[11, 101]]
    with pytest.raises(lm.InputError, match="batch"):
        run(loaded, {"x": ones, "y": ones[:, :1]})


def test_a_loaded_graph_can_be_extended(tmp_path):
    graph = lm.Graph()
    (graph.input("x", ("n",)) * 2).retrieve("y")
    graph.save(tmp_path / "graph.lmg")
    loaded = lm.load(str(tmp_path / "graph.lmg"))
    loaded.outputs["y"].sum().retrieve("total")
    assert run(loaded, {"x": np.float32([1, 2])})["total"] == 6


def test_a_constant_does_not_follow_later_changes_to_its_array():
    graph, weights = lm.Graph(), np.ones(2, np.float32)
    graph.constant(weights).retrieve("w")
    weights[0] = 7
    assert run(graph)["w"].tolist() == [1, 1]


def test_state_lasts_from_call_to_call():
    graph = lm.Graph()
    total = graph.state("total", [100.0])
    total.retrieve("before").update(total + graph.input("x", ()))
    program, state = graph.program(), {}
    seen = [interpreter.run(program, {"x": np.float32(x)}, state)["before"] for x in (1, 20, 0)]
    assert np.concatenate(seen).tolist() == [100, 101, 121]


def test_ranges_and_fills_match_numpy():
    graph = lm.Graph()
    n = graph.input("x", ("n",)).shape[0]
    built = [graph.arange(n), graph.arange(n, -2, -3), graph.arange(0, 1, 0.25), graph.eye(2, n)]
    for tensor in (*built, graph.full((2,), n), graph.arange(5, 1)):
        tensor.retrieve()
    expected = [np.arange(4), [4, 1], np.arange(0, 1, 0.25), np.eye(2, 4), [4, 4], []]
    outputs = run(graph, {"x": np.zeros(4, np.float32)})
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_a_packed_batch_tells_its_sequences_apart():
    graph = lm.Graph()
    x = graph.input("x", ("tokens",), "int64")
    batch = graph.pack("tokens", "rows", longest=3)
    lm.where(batch.members, x, 0).sum(1).retrieve("sums")
    batch.positions.retrieve("positions")
    outputs = run(graph, {"x": np.array([1, 2, 10, 20, 30]), "offsets": np.int32([0, 2, 5])})
    assert outputs["sums"].tolist() == [3, 60]
    assert outputs["positions"].tolist() == [0, 1, 0, 1, 2]


def test_nested_scans_read_values_from_every_level():
    graph = lm.Graph()
    x = graph.input("x", ("n",), "int64")

    def outer(i, total):
        (row,) = graph.scan(x.shape[0], lambda j, sofar: sofar + x[i] * (x * 2)[j], total * 0)
        return total + row, row

    for tensor in graph.scan(x.shape[0], outer, graph.full((), 0)):
        tensor.retrieve()
    for data, total, rows in [([1, 2, 3], 72, [12, 24, 36]), ([], 0, [])]:
        outputs = run(graph, {"x": np.array(data, np.int64)})
        assert [output.tolist() for output in outputs.values()] == [total, rows]


def test_a_scan_computes_what_does_not_change_once_and_passes_no_broadcast_in():
    graph = lm.Graph()
    x, w = graph.input("x", (5, 3)), graph.input("w", (3, 3))
    (last,) = graph.scan(4, lambda step, h: h @ w + x.exp(), x)
    (scan,) = last.node.sources
    assert set(scan.sources) == {x.node, w.node, x.exp().node}


def test_a_scan_keeps_its_weights_inside_however_they_are_stored():
    graph = lm.Graph()
    x, w = graph.input("x", (3,)), graph.constant(np.eye(3), "bfloat16")
    (last,) = graph.scan(4, lambda step, h: h @ w.float().T, x)
    assert last.node.sources[0].sources == (x.node,)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "expression", ["x @ w[0, 0]", "F.linear(x, w[0, 0])", "F.conv2d(x, w, padding=1)"]
)
def test_a_contraction_is_one_product_of_views_under_one_sum(expression, dtype):
    graph = lm.Graph()
    x, w = graph.input("x", ("n", 2, 5, 3), dtype), graph.input("w", (4, 2, 3, 3), dtype)
    nodes = toposort([eval(expression, {"F": F, "x": x, "w": w}).node])
    views = {"input", "reshape", "permute", "expand", "slice", "pad", "window"}
    product, total = (node for node in nodes if node.op not in views)
    assert (product.op, total.op, total.sources) == ("mul", "sum_reduce", (product,))


@pytest.mark.parametrize(
    "expression",
    [
        "a + b",
        "a @ b",
        "lm.where(a > 0, b, 0)",
        "lm.cat([a, b])",
        "lm.einsum('ij,jk', a, b)",
        "a.expand_as(b)",
        "a.reshape(-1, 3).index_put(..., b)",
        "F.linear(a, b)",
        "F.conv1d(a, b)",
        "F.layer_norm(a, b.shape)",
        "F.scaled_dot_product_attention(a, b, b)",
    ],
)
def test_a_shape_error_is_raised_at_the_users_line_with_both_shapes(expression):
    graph = lm.Graph()
    names = {"lm": lm, "F": F, "a": graph.input("a", ("n", 3)), "b": graph.input("b", (4, 5))}
    with pytest.raises(lm.ShapeError) as raised:
        eval(compile(expression, "model.py", "eval"), names)
    assert "[n, 3]" in str(raised.value) and "[4, 5]" in str(raised.value)
    assert "model.py" in [frame.filename for frame in traceback.extract_tb(raised.tb)]


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("g.input('x', (1,))", "'x' is taken"),
        ("g.input('y', 3)", "tuple of sizes"),
        ("g.input('y', (1.5,))", "Expected an integer"),
        ("g.input('y', (1,), 'complex64')", "Unknown dtype"),
        ("g.constant([[1], [2, 3]])", "not an array of numbers"),
        ("g.program()", "retrieve"),
        ("x.retrieve('y'), x.retrieve('y')", "'y' is taken"),
        ("x.set([1, 2])", r"\[2\] does not fit a tensor of \[2, 3\]"),
        ("(x + 1).set([1])", "can be set"),
        ("x.update(x)", r"Graph.state\(\)"),
        ("x.retrieve(), g.execute()", "'x' has no data"),
        ("(x + 1).numpy()", "no value yet"),
        ("x + lm.Graph().ones((1,))", "different graphs"),
        ("x + 'one'", "not a str"),
        ("bool(x > 0)", "where"),
        ("x.sum(2)", "no axis 2"),
        ("x.reshape(4, -1)", r"\[2, 3\] cannot be reshaped to \[4, -1\]"),
        ("x[2]", r"leaves axis 0 of \[2, 3\]"),
        ("x[0, 0, 0]", "Too many indices"),
        ("x[x]", "must hold integers"),
        ("x[[True]]", r"mask of \[1\]"),
        ("x.split(0)", "divi"),
        ("x.chunk(0)", "divi"),
        ("x.long().mean()", r"float\(\)"),
        ("g.input('y', ('n',)).unbind()", "dynamic"),
        ("g.scan(2, lambda step, y: y.T, x)", "must be alike"),
    ],
)
def test_a_mistake_gets_an_error_that_names_it(expression, fault):
    graph = lm.Graph()
    with pytest.raises(lm.LuminalError, match=fault):
        eval(expression, {"lm": lm, "g": graph, "x": graph.input("x", (2, 3))})
