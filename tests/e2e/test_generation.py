"""Compiled decoders on the platform: their greedy replies are transformers', however they run."""

import queue
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from luminal.client import ApiError
from luminal_executors.generation import Request
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DEVICES
from luminal_scheduler.executor import Executor
from luminal_scheduler.frames import LENGTH
from luminal_scheduler.lease import lease
from luminal_scheduler.orders import NEWS, ChatModel, Start
from tests.platforms import SMOL, eventually
from tests.sdk.models.chat import save_decoder

CONTEXT = 128
"""Four pages, so the cache has 64."""

TEXT = (
    "The lighthouse keeper climbed the stairs each evening, trimmed the wick, and wrote in his "
    "book the names of the ships that had passed. In winter there were few of them, and so he "
    "wrote about the weather, the birds, and what he would cook when the supply boat came. "
) * 4


@dataclass
class Served:
    name: str
    reference: transformers.PreTrainedModel
    tokenizer: transformers.PreTrainedTokenizerBase

    def prompt(self, start, length):
        return self.tokenizer.encode(TEXT)[start : start + length]

    def expected(self, prompts, count):
        """The prompts are equally long, so that transformers needs no padding."""
        ids = torch.tensor(prompts)
        options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None}
        made = self.reference.generate(ids, attention_mask=torch.ones_like(ids), **options)
        return self.tokenizer.batch_decode(made[:, ids.shape[1] :], skip_special_tokens=True)


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    save_decoder(folder := tmp_path_factory.mktemp("decoder"))
    return folder


def serve(operator, folder, name):
    operator.deploy(folder, name, budget=0, max_context=CONTEXT)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return Served(name, reference, transformers.AutoTokenizer.from_pretrained(folder))


@pytest.fixture(scope="module")
def tiny(operator, tiny_folder):
    return serve(operator, tiny_folder, "paged")


@pytest.fixture(scope="module")
def real(operator):
    folder = snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    return serve(operator, folder, "paged-smol")


@pytest.fixture(params=["tiny", pytest.param("real", marks=pytest.mark.long)])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def post(http):
    def post(model, prompt, count):
        fields = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
        return http.post("/v1/completions", json={"model": model.name, **fields})

    return post


@pytest.fixture
def together(platform, post):
    """Holds the device until all requests have arrived, and gives their responses."""

    def together(model, prompts, count, meanwhile=lambda: None):
        with ThreadPoolExecutor(len(prompts)) as threads, platform.http() as operator:
            with lease(platform.home / "run", "cpu"):
                sent = [threads.submit(post, model, prompt, count) for prompt in prompts]
                gauge = f'luminal_streams{{device="cpu"}} {len(prompts)}.0'
                eventually(lambda: gauge in operator.get("/metrics").text, 60)
                meanwhile()
            return [future.result() for future in sent]

    return together


def outcomes(client, responses):
    """The texts, and the receipts."""
    texts = [response.raise_for_status().json()["choices"][0]["text"] for response in responses]
    return texts, [client.receipt(response.headers["X-Request-Id"]) for response in responses]


def test_a_reply_is_transformers_alone_and_again_after_a_prefix_hit(model, client, post):
    prompt = model.prompt(100, 70)
    texts, (cold, warm) = outcomes(client, [post(model, prompt, 40) for _ in range(2)])
    assert texts == model.expected([prompt], 40) * 2
    assert (cold.input_tokens, cold.cached_tokens, cold.output_tokens) == (70, 0, 40)
    assert (warm.input_tokens, warm.cached_tokens, warm.output_tokens) == (70, 64, 40)
    assert (cold.work, warm.work) == (70 + 39, 6 + 39)
    assert cold.execution_ns == cold.batch_execution_ns > 0


def test_replies_are_transformers_among_sixteen_streams(model, client, together):
    prompts = [model.prompt(start, 20) for start in range(16)]
    texts, receipts = outcomes(client, together(model, prompts, 40))
    assert texts == model.expected(prompts, 40)
    assert {(receipt.batch_size, receipt.waived_ns) for receipt in receipts} == {(16, 0)}
    assert client.usage().charge_nanousd == sum(receipt.charge_nanousd for receipt in receipts)


def test_replies_are_transformers_after_preemption_and_it_is_free(model, client, together):
    prompts = [model.prompt(start, 20) for start in range(20, 44)]  # 24 grow to 4 pages each.
    texts, receipts = outcomes(client, together(model, prompts, 100))
    assert texts == model.expected(prompts, 100)
    assert any(receipt.waived_ns for receipt in receipts)
    for receipt in receipts:
        assert receipt.work == 20 + 99
        assert receipt.charge_nanousd == -(-receipt.execution_ns // 20_000)


def test_a_killed_executor_is_replaced_and_an_unstreamed_reply_is_made_again_and_charged_once(
    platform, tiny, client, post, together
):
    (executor,) = (p for p in platform.processes() if "ServeReplica" in " ".join(p.cmdline()))
    prompt = tiny.prompt(0, 9)
    texts, (receipt,) = outcomes(client, together(tiny, [prompt], 20, meanwhile=executor.kill))
    assert (client.usage().requests, client.usage().failed_requests) == (1, 0)
    assert texts == tiny.expected([prompt], 20) and receipt.load_ns > 0


def test_a_model_keeps_its_memory_cache_included_until_its_reply_is_done(
    platform, operator, tiny, lookup
):
    cache_bytes = 16 * CONTEXT * 2 * 2 * 16 * 4  # Tokens, layers, keys and values, width, float32.
    deployed, sent, ids = operator.model(tiny.name), queue.Queue(), {"ids": np.array([1])}
    artifacts = platform.home / "cache/1/artifacts"
    files = sum(
        file.stat().st_size
        for artifact in (deployed.artifact, lookup.artifact)
        for file in (artifacts / artifact).rglob("*")
    )
    memory = files + cache_bytes // 2
    settings = Settings(home=platform.home, executor_memory_bytes=memory)
    executor = Executor(DEVICES["cpu"], "cpu", settings)
    model = ChatModel(1, deployed.artifact, deployed.graph.id, CONTEXT)
    with lease(platform.home / "run", "cpu"):
        executor.obey(Start(model, 0, [Request([5], 3)], False, 64), sent.put)
        sent.get(timeout=60)  # It has loaded, and says that it is alive.
        with pytest.raises(UnavailableError, match="fill the executor's memory"):
            executor.run(1, lookup.artifact, ids)
    (news,) = eventually(lambda: NEWS.decode(sent.get(timeout=60)[LENGTH.size :]))
    assert news.spent.completion_tokens == 3
    eventually(lambda: not executor._loops)
    assert executor.run(1, lookup.artifact, ids).outputs["rows"].tolist() == [[4, 5, 6, 7]]


def test_a_deploy_shows_its_context_its_price_by_the_token_and_a_call_that_works(
    platform, operator, tiny, tiny_folder
):
    options = "--name", tiny.name, "--budget", 0, "--max-context", CONTEXT
    shown = platform.luminal("deploy", tiny_folder, *options).stdout
    assert "paged@1 is ready" in shown and "128 tokens, in a cache of 2,048" in shown
    assert len(re.findall(r"\$[\d.]+ per million tokens", shown)) == 3
    assert '"role":"assistant"' in platform.shell(shown.partition("Try it:")[2]).stdout
    quote = operator.model(tiny.name).quote
    for rate in quote.input, quote.alone, quote.batched:
        assert rate.nanousd_per_million_tokens == rate.execution_ns * 50 > 0


def test_a_model_that_cannot_fit_is_refused_before_its_upload(stranger, tmp_path):
    wide = {"num_key_value_heads": 4, "head_dim": 1024, "num_hidden_layers": 4, "hidden_size": 4}
    save_decoder(tmp_path, max_position_embeddings=2**20, **wide)  # A token takes 128 KiB.
    stages = []
    with pytest.raises(ApiError, match=r"needs 137\.44 GB of cache.*--max-context \d+ or less"):
        stranger.deploy(tmp_path, max_context=2**20, progress=lambda p: stages.append(p.stage))
    assert stages == ["export"]


def test_a_chat_model_takes_no_tensors(client, tiny):
    with pytest.raises(ApiError, match="is a chat model, which takes no tensors"):
        client.infer(tiny.name, {"input_ids": np.zeros(1, np.int32)})
