"""One size of call to one big model: check it, time its candidates within it, and keep the best."""

from contextlib import closing
from itertools import zip_longest

import numpy as np
import torch

from luminal_executors import BadInputError
from luminal_executors.devices import Draw
from luminal_executors.distances import of_norm
from luminal_executors.opening import shared_gpu
from tests.gpu_check import bundle
from tests.gpu_check.twins import TWINS, reference
from tests.gpu_check.weights import SeededDevice, draw_all

_CLEAR_GAIN = 0.98


def limit(model):
    """On an output's distance from the reference, by norm. Rounding to bytes costs the most."""
    return 1e-4 if not model["fast"] else 0.1 if model["family"] == "decoder" else 0.01


def check(bench, name, number):
    model = bundle.model(bench.bundle, name)
    weights = draw_all(model, bench.device)
    with closing(SeededDevice(shared_gpu().driver, model, weights)) as device:
        contest = _Contest(bench, model, number, device)
        expected = reference(model, weights, contest.calls)
        assert np.isfinite(expected).all(), "No distance counts where the reference is not finite."
        np.save(bench.reference_file(name, number), expected)
        del weights
        torch.cuda.empty_cache()
        yield from contest.run(expected)


class _Contest:
    """A variant is a partition, with `swaps` from its kernels' names to their alternatives."""

    def __init__(self, bench, model, number, device):
        self._bench, self._model, self._device = bench, model, device
        self._case, self._limit, self._wrong = model["cases"][number], limit(model), []
        self._first = self._case["partitions"][0]
        self.calls, self._other_calls = (
            TWINS[model["family"]].calls(model["settings"], self._case["sizes"], seed)
            for seed in (0, 1)
        )
        self._default = self._load(self._first, {})

    def run(self, expected):
        """What is found first is safe if a later kernel takes the process with it."""
        kernels, variants = self._first["kernels"], []
        yield {"limit": self._limit, "wrong": self._wrong, "bytes": self._bytes_read()}
        default = self._judge(self._first, {}, expected)
        for kernel, ns in zip(kernels, self._kernel_ns(self._default), strict=True):
            kernel["measured_ns"] = ns
            kernel["alternatives"] = self._case["alternatives"].get(kernel["name"], [])
        yield {"default": default, "best": default, "kernels": kernels, "wrong": self._wrong}

        usual = self._output(self._default)
        for entrants in zip_longest(*(kernel["alternatives"] for kernel in kernels)):
            swaps = {x["name"]: other for x, other in zip(kernels, entrants, strict=True) if other}
            yield {"trying": [other["name"] for other in swaps.values()]}
            self._try(swaps, usual)
            yield {"trying": None, "kernels": kernels, "wrong": self._wrong}

        winners = {kernel["name"]: found for kernel in kernels if (found := _winner(kernel))}
        for partition in self._case["partitions"]:
            for swaps in ({}, winners) if winners else ({},):
                yield {"trying": partition["name"]}
                variants.append(self._judge(partition, swaps, expected))
                right = (x for x in variants if x["distance"] <= self._limit)
                best = min(right, key=lambda x: x["device_ns"], default=default)
                yield {"trying": None, "variants": variants, "best": best, "wrong": self._wrong}

    def _judge(self, partition, swaps, expected):
        with closing(self._load(partition, swaps)) as model:
            distance, inputs = self._distance(model, expected), self.calls[-1]
            if not distance <= self._limit:  # Nor may it be NaN.
                title = f"{'tuned' if swaps else 'default'} plan '{partition['name']}'"
                fault = f"The {title} is {distance:.3g} from PyTorch"
                self._wrong += [fault] * (fault not in self._wrong)

            def call():
                is_step = partition["manifest"]["paging"]
                return model.sample(inputs, [Draw()]) if is_step else model.run(inputs)

            kernels = [swaps.get(x["name"], x) for x in partition["kernels"]]
            return {
                "partition": partition["name"],
                "distance": distance,
                "device_ns": float(self._bench.median(lambda: model.run(inputs).execution_ns)),
                "call_ns": self._bench.wall_ns(call),
                "estimated_ns": sum(x["estimated_ns"] for x in kernels),
                "kernels": [
                    {"name": used["name"], "title": x["title"], "launches": x["launches"], "ns": ns}
                    for x, used, ns in zip(
                        partition["kernels"],
                        kernels,
                        self._kernel_ns(model, partition),
                        strict=True,
                    )
                ],
            }

    def _try(self, swaps, usual):
        """All at once, and in halves if that is wrong."""
        with closing(self._load(self._first, swaps)) as model:
            distance = self._distance(model, usual)
            if distance <= self._limit:
                for kernel, ns in zip(self._first["kernels"], self._kernel_ns(model), strict=True):
                    if other := swaps.get(kernel["name"]):
                        other |= {"measured_ns": ns, "distance": distance}
                return
        if len(swaps) > 1:
            for half in (0, 1):
                self._try(dict(list(swaps.items())[half::2]), usual)
            return
        ((name, other),) = swaps.items()
        other["distance"] = distance
        self._wrong.append(
            f"The candidate {other['name']} is {distance:.3g} from its default {name}"
        )

    def _distance(self, model, expected):
        try:
            return of_norm(self._output(model), expected)
        except BadInputError:  # A kernel has computed a wrong index.
            return float("inf")

    def _output(self, model):
        """Other inputs go first, so that what a kernel fails to write is not right by chance."""
        for runner, calls in ((self._default, self._other_calls), (model, self.calls)):
            for inputs in calls[:-1]:
                runner.run(inputs, plan=1)
            (output,) = runner.run(calls[-1]).outputs.values()
        return output

    def _kernel_ns(self, model, partition=None):
        """For all launches of each. The event after each launch adds a little to every one."""

        def measure():
            kernel_ns = np.zeros(len((partition or self._first)["kernels"]), np.int64)
            model.run(self.calls[-1], kernel_ns=kernel_ns)
            return kernel_ns

        return self._bench.median(measure, share=0.5).tolist()

    def _load(self, partition, swaps):
        """Its second plan, if it needs one, is for the prompt that comes before the call."""
        manifest, prompts = partition["manifest"], self._model["cases"][-1]["partitions"][0]
        earlier = [prompts["manifest"]] if len(self.calls) > 1 else []
        kernels = {name: x for each in (*earlier, manifest) for name, x in each["kernels"].items()}
        kernels |= {other["name"]: other["entry"] for other in swaps.values()}
        (plan,) = manifest["plans"]
        actions = [
            launch | {"kernel": other["name"]} if (other := swaps.get(launch["kernel"])) else launch
            for launch in plan["actions"]
        ]
        plans = [plan | {"actions": actions}, *(each["plans"][0] for each in earlier)]
        changed = manifest | {"kernels": kernels, "plans": plans}
        return self._device.load_draft(self._bench.bundle, changed)

    def _bytes_read(self):
        """What a step of decoding must read: its caches, and all weights but the input table."""
        model = self._model
        if model["family"] != "decoder" or len(self.calls) == 1:
            return None
        table = (x for name, x in model["recipes"].items() if name.startswith("embed_tokens."))
        unread = sum(int(np.prod(x["shape"])) * np.dtype(x["dtype"]).itemsize for x in table)
        cached = sum(state["bytes"] for state in self._first["manifest"]["states"])
        return model["weight_bytes"] - unread + cached


def _winner(kernel):
    timed = (x for x in kernel["alternatives"] if "measured_ns" in x)
    best = min(timed, key=lambda x: x["measured_ns"], default=None)
    return best if best and best["measured_ns"] < _CLEAR_GAIN * kernel["measured_ns"] else None
