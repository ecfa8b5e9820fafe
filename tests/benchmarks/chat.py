"""SmolLM2 with `--precision fast`, beside llama.cpp on the same GGUF files and the same threads."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from luminal_compiler.cpu import roofline
from luminal_compiler.cpu.target import runnable
from luminal_compiler.cpu.toolchain import Toolchain, find_compiler
from luminal_executors import shared_cpu
from luminal_executors.generation import Engine, Limits, Vocabulary
from luminal_infra.settings import Settings
from luminal_scheduler.storage import Storage
from tests.benchmarks import divergence, ggufs, llama, table
from tests.benchmarks.streams import Callers, Load, engine_runner
from tests.benchmarks.turns import take_long_turns, undisturbed
from tests.platforms import Platform

FIRST_ORG = 1
SIZES, KINDS = ("135M", "360M"), ("Q8_0", "Q4_0")
PROMPT, ONE, MANY = Load(1, 512, 1), Load(1, 1, 128), Load(16, 1, 64)
# llama.cpp's defaults (flash attention, 512 tokens a pass, a cache for each sequence) come first.
PEER_SETTINGS = {
    PROMPT: [{}, llama.NO_FLASH, {"n_ubatch": 128}],
    ONE: [{}, llama.NO_FLASH],
    MANY: [{}, llama.NO_FLASH, {"kv_unified": True}],
}


@dataclass(frozen=True)
class Case:
    size: str
    kind: str

    def __str__(self):
        return f"{self.size} {self.kind}"

    @property
    def name(self):
        return f"{self.size}-{self.kind}".lower()

    @property
    def file(self):
        return ggufs.smollm(self.size, self.kind)


def run(budget, threads, sizes, kinds, rounds):
    """Each file is compiled once, by the platform, and that artifact is measured everywhere."""
    print(llama.description(), end="\n\n", flush=True)
    cases = list(itertools.starmap(Case, itertools.product(sizes, kinds)))
    with tempfile.TemporaryDirectory() as home:
        with Platform(Path(home), executor_threads=threads).running() as platform:
            artifacts = {case: deploy(platform, case, budget) for case in cases}
            served = {case: through_https(platform, case, threads, rounds) for case in cases}
        # From here on no idle platform takes a core from llama.cpp, whose threads work in step.
        bandwidth = roofline.measure(Toolchain(runnable()[0], find_compiler()), threads)[1] * 1e9
        with undisturbed():
            https_table(served, alone=engine_table(artifacts, bandwidth, threads, rounds))
        divergence.print_table(artifacts, threads)


def deploy(platform, case, budget):
    options = "--name", case.name, "--precision", "fast", "--budget", budget
    file = case.file
    with table.timed(f"Deploy of {case}"):
        deployed = platform.json("deploy", file, *options)
    return Storage(Settings(home=platform.home)).artifact(FIRST_ORG, deployed["artifact"])


def through_https(platform, case, threads, rounds):
    with Callers(platform.login, case.name) as callers, llama.Llama(case.file, threads) as peer:
        callers.runner(Load(1, 1, 1))()  # The first request loads the model.
        runners = {
            (ONE, "ours"): [callers.runner(ONE)],
            (ONE, "peer"): peer_runners(peer, ONE)[:1],
            (MANY, "ours"): [callers.runner(MANY)],
        }
        return rates(runners, rounds)


def in_engine(case, artifact, threads, rounds):
    """Ours also samples and makes text, while llama.cpp stops at the logits."""
    tokenizer = (ggufs.original(case.size) / "tokenizer.json").read_bytes()
    with llama.Llama(case.file, threads) as peer:
        model = shared_cpu(threads).load(artifact)
        engine = Engine(model, Limits.of(artifact), Vocabulary(tokenizer))
        runners = {}
        for load in PEER_SETTINGS:
            runners[load, "ours"] = [engine_runner(engine, load)]
            runners[load, "peer"] = peer_runners(peer, load)
        return rates(runners, rounds)


def peer_runners(peer, load):
    """As in `llama-bench`, a reply's tokens are random."""
    assert 1 in (load.prompt, load.reply)
    shape = load.reply, load.streams, load.prompt
    steps = np.random.default_rng(0).integers(0, peer.vocabulary, shape)
    return [peer.runner(steps, **settings) for settings in PEER_SETTINGS[load]]


def rates(runners, rounds):
    seconds = take_long_turns(runners, rounds)
    return {(load, side): load.tokens / seconds[load, side] for load, side in runners}


def engine_table(artifacts, bandwidth, threads, rounds):
    """Returns the rates in the table."""
    print("\nTokens/s in the engine, Luminal / llama.cpp:\n")
    share = f"generation's share of {bandwidth / 1e9:.0f} GB/s"
    table.heading("SmolLM2", "512-token prompt", "generation", "16 streams", share)
    measured = {}
    for case, artifact in artifacts.items():
        rate = measured[case] = in_engine(case, artifact, threads, rounds)
        cells = (versus(rate[load, "ours"], rate[load, "peer"]) for load in (PROMPT, ONE, MANY))
        most = bandwidth / weight_bytes(case.file)
        shares = f"{rate[ONE, 'ours'] / most:.0%} / {rate[ONE, 'peer'] / most:.0%}"
        table.row(str(case), *cells, shares)
    table.row("target", *map(table.times, (1.3, 1.2, 1.0)), "")
    return measured


def https_table(served, alone):
    print("\nTokens/s through HTTPS, beside llama.cpp's single stream with no server:\n")
    table.heading("SmolLM2", "one stream", "16 streams")
    for case, rate in served.items():
        peer = max(rate[ONE, "peer"], alone[case][ONE, "peer"])
        table.row(str(case), *(versus(rate[load, "ours"], peer) for load in (ONE, MANY)))
    table.row("target", *map(table.times, (1.0, 3.0)))


def versus(ours, peer):
    return f"{ours:.0f} / {peer:.0f} = {table.times(ours / peer)}"


def weight_bytes(file):
    """A token reads them all: SmolLM2's embeddings are also its last layer."""
    return sum(tensor.n_bytes for tensor in gguf.GGUFReader(file).tensors)
