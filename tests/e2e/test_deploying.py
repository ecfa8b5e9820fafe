"""`luminal deploy`, and the commands around it."""

import json
import re

import numpy as np
import pytest

from luminal.client import ApiError
from tests.e2e import graphs
from tests.platforms import Platform, eventually

ZEROS = {"x": np.zeros((1, 4), np.float32)}


@pytest.fixture
def file(tmp_path):
    graphs.affine().save(tmp_path / "my model.lmg")
    return tmp_path / "my model.lmg"


def test_a_deploy_prints_a_request_that_works_and_a_repeat_changes_nothing(
    platform, stranger, file
):
    key = {"LUMINAL_API_KEY": stranger.login.api_key}
    done = platform.luminal("deploy", file, "--budget", "0", **key)
    assert done.stdout.startswith("my-model@1 is ready")
    assert "per 1,000 requests" in done.stdout
    assert stranger.usage().charge_nanousd == 0
    pasted = platform.shell(done.stdout.partition("Try it:")[2], **key)
    assert json.loads(pasted.stdout)["outputs"][0]["data"] == [1, 1, 1]

    first = stranger.model("my-model")
    again = platform.json("deploy", file, "--budget", "0", **key)
    assert (again["version"], again["artifact"], again["device"]) == (1, first.artifact, "cpu")


@pytest.mark.long
def test_a_new_version_takes_the_name_and_a_new_signature_needs_replace(platform, stranger):
    stranger.deploy(graphs.affine(1.0), "model", budget=0)
    assert stranger.infer("model", ZEROS)["y"].tolist() == [[1, 1, 1]]
    assert stranger.deploy(graphs.affine(2.0), "model", budget=0).version == 2
    assert stranger.infer("model", ZEROS)["y"].tolist() == [[2, 2, 2]]
    assert stranger.infer("model@1", ZEROS)["y"].tolist() == [[1, 1, 1]]
    with platform.http(stranger.login.api_key) as http:
        given = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [0] * 4}
        reply = http.post("/v2/models/model/versions/1/infer", json={"inputs": [given]}).json()
        assert (reply["model_version"], reply["outputs"][0]["data"]) == ("1", [1, 1, 1])
        assert http.get("/v2/models/model/versions/2").json()["versions"] == ["1", "2"]
    with pytest.raises(ApiError, match="--replace"):
        stranger.deploy(graphs.lookup(), "model", budget=0)
    assert (
        stranger.deploy(graphs.lookup(), "model", replace=True, budget=0, wait="none").version == 3
    )


def test_a_model_answers_while_its_search_goes_on(stranger):
    x = np.arange(512, dtype=np.float32).reshape(2, 256)
    endpoint = stranger.deploy(graphs.wide(), "model", budget=3, wait="live")
    assert (endpoint.state, endpoint.budget) == ("optimizing", 0)

    def searched():
        np.testing.assert_array_equal(endpoint.infer({"x": x})["y"], x)
        return (found := stranger.model("model")).state == "ready" and found

    final = eventually(searched)
    assert (final.version, final.budget, final.error) == (1, 3, None)
    receipt = stranger.receipt(endpoint.infer({"x": x}).request_id)
    assert receipt.artifact == final.artifact


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--device", "h100"], 1, "no device 'h100'; use one of: cpu"),
        (["--name", "a/b"], 1, "cannot be a name"),
        (["--budget", "9h"], 1, "at most"),
        (["--budget", "soon"], 2, "not a duration"),
    ],
)
def test_a_bad_option_gets_a_message_and_no_traceback(platform, file, arguments, status, message):
    done = platform.luminal("deploy", file, *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_a_colleague_logs_in_from_another_home(platform, stranger, tmp_path):
    colleague, login = Platform(tmp_path), stranger.login
    variables = {"URL": login.url, "KEY": login.api_key, "CA": str(login.ca_bundle)}
    untrusted = colleague.shell('echo "$KEY" | luminal login "$URL"', **variables)
    assert untrusted.returncode == 1 and "--ca-bundle" in untrusted.stderr
    colleague.shell('echo "$KEY" | luminal login "$URL" --ca-bundle "$CA"', **variables)
    assert colleague.json("status")["org"] == stranger.status().org


@pytest.mark.parametrize("command", ["status", "models", "requests", "prices", "keys", "orgs"])
def test_a_listing_prints_a_table_or_json(platform, operator, affine, command):
    affine.infer(ZEROS)
    word = {"models": "affine", "requests": "affine", "prices": "cpu", "keys": "operator"}
    assert word.get(command, "default") in platform.luminal(command).stdout
    assert word.get(command, "default") in json.dumps(platform.json(command))


def test_a_second_up_is_refused_and_leaves_the_first_running(platform, operator):
    done = platform.luminal("up", "--detach", "--port", 0)
    assert done.returncode == 1 and "already running" in done.stderr
    assert operator.status().ready


def test_explain_shows_a_deployed_models_kernels(platform, stranger, affine):
    report = platform.json("explain", "affine")
    title = report["plans"][0]["kernels"][0]["title"]
    assert title in platform.luminal("explain", "affine@1").stdout
    assert "<title>affine@1" in platform.luminal("explain", "affine", "--html").stdout
    with pytest.raises(ApiError, match="No model 'affine'"):
        stranger.explain("affine")


@pytest.mark.long
def test_fast_precision_is_judged_on_the_given_samples(platform, stranger, tmp_path):
    x = np.random.default_rng(0).standard_normal((8, 256), np.float32)
    graphs.wide().save(file := tmp_path / "wide.lmg")
    np.savez(tmp_path / "good.npz", x=x)
    np.savez(tmp_path / "bad.npz", x=x[:, :3])
    options = ["--budget", 0, "--precision", "fast", "--sample", tmp_path / "good.npz"]
    key = {"LUMINAL_API_KEY": stranger.login.api_key}

    refused = platform.luminal("deploy", file, *options, "--sample", tmp_path / "bad.npz", **key)
    assert "Sample 2 does not fit the graph" in refused.stderr and stranger.models() == []
    assert platform.json("deploy", file, *options, **key)["precision"] == "fast"
    np.testing.assert_allclose(stranger.infer("wide", {"x": x})["y"], x, atol=0.05)
    assert re.search("1 given sample|no narrow dot", stranger.explain("wide").text)
