"""MiniLM through the `openai` client. The vectors to expect come from transformers."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import torch
import transformers

from tests.platforms import MINILM

HELLO_IDS = [101, 7592, 2088, 102]
HELLO_START = [-0.034477, 0.031023, 0.006735, 0.026109]
WORDS = [
    "the",
    "quick",
    "fox",
    "jumps",
    "over",
    "a",
    "dog",
    "while",
    "seven",
    "naïve",
    "men",
    "nap",
]
MIXED = [" ".join((WORDS * 30)[n % 7 :][:n]) for n in (1, 254, 2, 15, 62, 300, 127, 5, 33, 200)]

pytestmark = pytest.mark.usefixtures("minilm")


@pytest.fixture(scope="module")
def expected():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModel.from_pretrained(MINILM)

    def vector(text):
        tokens = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        return torch.nn.functional.normalize(model(**tokens).last_hidden_state.mean(1))[0]

    with torch.no_grad():
        return np.stack([vector(text).numpy() for text in MIXED])


def embed(api, given, **options):
    reply = api.embeddings.create(model="minilm", input=given, **options)
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return np.array([item.embedding for item in reply.data])


def test_an_unconfigured_client_gets_the_vectors_of_transformers(platform, expected):
    program = """
import json, os, openai
reply = openai.OpenAI().embeddings.create(model="minilm", input=json.loads(os.environ["TEXTS"]))
print(json.dumps([item.embedding for item in reply.data]))
"""
    done = platform.shell(
        'eval "$(luminal env)"; [[ $OPENAI_BASE_URL == https://127.0.0.1:* ]]; python -c "$CODE"',
        CODE=program,
        TEXTS=json.dumps(MIXED),
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-4, rtol=0)


def test_texts_sent_one_by_one_get_the_same_vectors(api, expected):
    vectors = np.concatenate([embed(api, text) for text in MIXED])
    np.testing.assert_allclose(vectors, expected, atol=1e-4, rtol=0)


def test_concurrent_texts_share_batches_and_split_their_time(api, client, expected):
    with ThreadPoolExecutor(20) as threads:
        vectors = np.concatenate(list(threads.map(lambda text: embed(api, text), MIXED * 4)))
    np.testing.assert_allclose(vectors, np.tile(expected, (4, 1)), atol=1e-4, rtol=0)
    batches = {}
    for receipt in client.requests(limit=100):
        batches.setdefault(receipt.batch_id, []).append(receipt)
    assert max(map(len, batches.values())) > 1
    for members in batches.values():
        assert sum(receipt.execution_ns for receipt in members) == members[0].batch_execution_ns
        assert sum(receipt.input_tokens for receipt in members) == members[0].batch_work


def test_hello_world_has_four_tokens_and_the_published_vector(api):
    reply = api.embeddings.create(model="minilm", input="Hello world")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens, reply.model) == (4, 4, "minilm")
    assert len(reply.data[0].embedding) == 384
    assert reply.data[0].embedding[:4] == pytest.approx(HELLO_START, abs=2e-6)


def test_vectors_are_floats_unless_base64_is_asked_for(http):
    def vector(**options):
        body = {"model": "minilm", "input": "Hello world", **options}
        return http.post("/v1/embeddings", json=body).json()["data"][0]["embedding"]

    assert vector()[:4] == pytest.approx(HELLO_START, abs=2e-6)
    assert vector(encoding_format=None, dimensions=None, user=None) == vector()
    decoded = np.frombuffer(base64.b64decode(vector(encoding_format="base64")), "<f4")
    np.testing.assert_array_equal(decoded, np.float32(vector()))


@pytest.mark.parametrize("given", [HELLO_IDS, [HELLO_IDS]])
def test_token_ids_give_one_vector(api, given):
    (vector,) = embed(api, given)
    assert vector[:4] == pytest.approx(HELLO_START, abs=2e-6)


def test_a_long_neighbour_does_not_change_a_vector(api):
    beside = embed(api, ["Hello world", " ".join(WORDS * 16)])[0]
    np.testing.assert_allclose(beside, embed(api, "Hello world")[0], atol=1e-6, rtol=0)


def test_fewer_dimensions_are_normalised_again(api):
    (vector,) = embed(api, "Hello world", dimensions=4)
    assert vector == pytest.approx([-0.64265, 0.57827, 0.12554, 0.48667], abs=2e-5)


def test_a_request_larger_than_a_batch_keeps_its_order_and_gets_one_receipt(api, client, expected):
    vectors = embed(api, MIXED * 9)
    np.testing.assert_allclose(vectors, np.tile(expected, (9, 1)), atol=1e-4, rtol=0)
    (receipt,) = client.requests()
    assert receipt.batches > 1


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"input": ""}, "input 0 is empty"),
        ({"input": ["a", ""]}, "input 1 is empty"),
        ({"input": []}, "0 items"),
        ({"input": [[]]}, "input 0 is empty"),
        ({"input": ["a"] * 2049}, "2049 items"),
        ({"input": ["a", [1]]}, "must be a text"),
        ({"input": [1.5]}, "must be a text"),
        ({"input": [9906, 100257]}, "check_embedding_ctx_length=False"),
        ({"input": [-1]}, "token id -1"),
        ({"input": [101] * 257}, "257 tokens"),
        ({"input": "a", "dimensions": 385}, "only 384"),
        ({"input": "a", "dimensions": 0}, "dimensions"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ({"input": "a", "extra_body": {"truncate": "START"}}, "truncate: not supported"),
    ],
)
def test_a_bad_request_names_its_fault_and_is_free(api, client, options, fault):
    with pytest.raises(openai.BadRequestError, match=fault):
        api.embeddings.create(model="minilm", **options)
    assert (client.usage().requests, client.usage().charge_nanousd) == (0, 0)


def test_a_tensor_model_points_to_its_own_route(api, affine):
    with pytest.raises(openai.BadRequestError, match="call /v2/models/affine/infer"):
        api.embeddings.create(model="affine", input="a")


def test_models_are_listed_and_retrieved(api):
    assert "minilm" in [model.id for model in api.models.list()]
    assert api.models.retrieve("minilm").owned_by == "default"
    with pytest.raises(openai.NotFoundError, match="org/name") as caught:
        api.models.retrieve("org/name")
    assert caught.value.code == "model_not_found"


def test_a_wrong_key_is_an_authentication_error(api):
    with pytest.raises(openai.AuthenticationError, match="not known here"):
        api.with_options(api_key="lm_wrong").embeddings.create(model="minilm", input="a")


def test_the_sdk_gives_a_vector_for_a_text_and_rows_for_a_list(client):
    assert client.embed("minilm", "Hello world")[:4] == pytest.approx(HELLO_START, abs=2e-6)
    assert client.model("minilm").embed(["a", "b", "c"]).shape == (3, 384)


def test_a_deploy_quotes_a_price_and_a_request_that_can_be_pasted(platform, minilm):
    assert minilm["url"] == f"{platform.login.url}/v1/embeddings"
    assert minilm["quote"]["alone"]["charge_nanousd"] > 0
    assert minilm["quote"]["batched"]["batch_size"] > 1
    done = platform.shell(platform.luminal("status", "minilm").stdout.partition("Try it:")[2])
    assert json.loads(done.stdout)["data"][0]["embedding"][:4] == pytest.approx(
        HELLO_START, abs=2e-6
    )
