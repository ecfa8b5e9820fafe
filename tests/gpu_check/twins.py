"""The big models in PyTorch: the reference for their results, and the rival for their speed.

They are written as one would for speed: fused projections, fused attention, no masks where the
texts are equally long, and a cache of fixed size.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F


@dataclass(frozen=True)
class Form:
    dtype: str
    channels_last: bool = False
    quantised: bool = False
    """Whether Q8 weights stay as they are, rather than being widened once."""

    def __str__(self):
        return self.dtype + " channels last" * self.channels_last + " on Q8" * self.quantised


class Twin:
    """`calls(settings, sizes, seed)` makes up the inputs of some calls in a row, in Luminal's form.

    `prime(calls)` runs all but the last of them, and gives that one's input for `forward`.
    """

    def __init__(self, settings, weights, form):
        self.settings, self.form, self.dtype = settings, form, getattr(torch, form.dtype)
        self.device = next(iter(weights.values())).device
        self.tensors = {}
        for name, x in weights.items():
            if (scales := weights.get(f"{name}.scales")) is not None:
                self.tensors[name] = x if form.quantised else _widened(x, scales, self.dtype)
            elif name.endswith(".scales"):
                self.tensors |= {name: x} if form.quantised else {}
            else:
                self.tensors[name] = x.to(self.dtype)

    def to_device(self, array):
        return torch.from_numpy(array).to(self.device)

    def answer(self, output):
        """What a caller takes back to the host."""
        return output.float()

    def _fuse(self, prefix, parts, whole):
        for end in ("weight", "weight.scales", "bias"):
            if f"{prefix}.{parts[0]}.{end}" in self.tensors:
                apart = [self.tensors.pop(f"{prefix}.{part}.{end}") for part in parts]
                self.tensors[f"{prefix}.{whole}.{end}"] = torch.cat(apart)

    def _layer(self, name):
        return self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")

    def _linear(self, name, x):
        (weight, bias), scales = self._layer(name), self.tensors.get(f"{name}.weight.scales")
        if scales is None:
            return F.linear(x, weight, bias)
        if len(x) > 1:
            return F.linear(x, _widened(weight, scales, x.dtype))
        # Spelled as a sum, it compiles to one kernel that reads each code once.
        products = weight * scales.float()[..., None] * x.view(weight.shape[1:])
        return products.flatten(1).sum(1).to(x.dtype)[None]


class Encoder(Twin):
    def __init__(self, settings, weights, form):
        super().__init__(settings, weights, form)
        for layer in range(settings["layers"]):
            self._fuse(f"layers.{layer}", ("query", "key", "value"), "qkv")

    @staticmethod
    def calls(settings, sizes, seed):
        tokens, rows = sizes["tokens"], sizes["rows"]
        ids = np.random.default_rng(seed).integers(settings["vocabulary"], size=tokens)
        offsets = np.arange(rows + 1) * (tokens // rows)
        return [_int32(input_ids=ids, offsets=offsets)]

    def prime(self, calls):
        (inputs,) = calls
        return inputs["input_ids"].reshape(len(inputs["offsets"]) - 1, -1)

    def forward(self, ids):
        tensors, heads = self.tensors, self.settings["heads"]
        x = F.embedding(ids, tensors["words.weight"]) + tensors["segments"][0]
        x = self._norm("norm", x + tensors["positions.weight"][: ids.shape[1]])
        for number in range(self.settings["layers"]):
            layer = f"layers.{number}"
            qkv = self._linear(f"{layer}.qkv", x).unflatten(2, (3, heads, -1))
            mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind())
            mixed = self._linear(f"{layer}.output", mixed.transpose(1, 2).flatten(2))
            x = self._norm(f"{layer}.attention_norm", x + mixed)
            inner = F.gelu(self._linear(f"{layer}.up", x))
            x = self._norm(f"{layer}.output_norm", x + self._linear(f"{layer}.down", inner))
        return F.normalize(x.mean(1))

    def _norm(self, name, x):
        return F.layer_norm(x, x.shape[-1:], *self._layer(name), eps=1e-12)


class Convnet(Twin):
    def __init__(self, settings, weights, form):
        super().__init__(settings, weights, form)
        self.layout = torch.channels_last if form.channels_last else torch.contiguous_format
        for name, x in self.tensors.items():
            self.tensors[name] = x.contiguous(memory_format=self.layout) if x.dim() == 4 else x

    @staticmethod
    def calls(settings, sizes, seed):
        """Noise alone would look alike in all images, and everywhere in each."""
        rng, batch, side = np.random.default_rng(seed), sizes["batch"], settings["side"]
        patches = rng.standard_normal((batch, 3, 4, 4), np.float32)
        coarse = patches.repeat(side // 4, 2).repeat(side // 4, 3)
        return [{"images": coarse + rng.random(coarse.shape, np.float32)}]

    def prime(self, calls):
        return calls[0]["images"]

    def forward(self, images):
        x = images.to(self.dtype).contiguous(memory_format=self.layout)
        x = F.max_pool2d(self._conv("stem", x, 2).relu_(), 3, 2, 1)
        for stage, depth in enumerate(self.settings["depths"]):
            for number in range(depth):
                block, stride = f"stages.{stage}.{number}", 2 if stage and not number else 1
                y = self._conv(f"{block}.narrow", x).relu_()
                y = self._conv(f"{block}.widen", self._conv(f"{block}.mix", y, stride).relu_())
                x = y.add_(x if number else self._conv(f"{block}.skip", x, stride)).relu_()
        return self._linear("head", x.mean((2, 3)))

    def _conv(self, name, x, stride=1):
        weight, bias = self._layer(name)
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)


class Decoder(Twin):
    """One sequence: a whole prompt, or the token that follows it."""

    PAGE_TOKENS = 32

    def __init__(self, settings, weights, form):
        super().__init__(settings, weights, form)
        context, head_width = settings["context"], settings["width"] // settings["heads"]
        for number in range(settings["layers"]):
            self._fuse(f"layers.{number}.self_attn", ("q_proj", "k_proj", "v_proj"), "qkv")
            self._fuse(f"layers.{number}.mlp", ("gate_proj", "up_proj"), "gate_up")
            for cache in ("keys", "values"):
                shape = 1, settings["kv_heads"], context, head_width
                blank = torch.zeros(shape, dtype=self.dtype, device=self.device)
                self.tensors[f"layers.{number}.{cache}"] = blank
        frequencies = settings["theta"] ** (-torch.arange(0, head_width, 2).double() / head_width)
        angles = (torch.arange(context)[:, None] * frequencies).to(self.device)
        self.tensors |= {"cos": angles.cos().to(self.dtype), "sin": angles.sin().to(self.dtype)}

    @classmethod
    def calls(cls, settings, sizes, seed):
        context = settings["context"]
        ids = np.random.default_rng(seed).integers(settings["vocabulary"], size=context)

        def step(start, end):
            return _int32(
                input_ids=ids[start:end],
                positions=range(start, end),
                first_pages=[0] * (end - start),
                pages=range(-(-end // cls.PAGE_TOKENS)),
                wanted=[end - start - 1],
            )

        prompt = step(0, context - 1)
        return [prompt, step(context - 1, context)] if sizes["tokens"] == 1 else [prompt]

    def prime(self, calls):
        for inputs in calls:
            self.tensors["positions"] = self.to_device(inputs["positions"]).long()
            if inputs is not calls[-1]:
                self.forward(self.to_device(inputs["input_ids"]))
        return calls[-1]["input_ids"]

    def forward(self, ids):
        x = self.tensors["embed_tokens.weight"][ids]
        if self.form.quantised:
            x = _widened(x, self.tensors["embed_tokens.weight.scales"][ids], self.dtype)
        for number in range(self.settings["layers"]):
            layer = f"layers.{number}"
            x = x + self._attention(layer, self._norm(f"{layer}.input_layernorm", x))
            normed = self._norm(f"{layer}.post_attention_layernorm", x)
            gate, up = self._linear(f"{layer}.mlp.gate_up", normed).chunk(2, 1)
            x = x + self._linear(f"{layer}.mlp.down_proj", F.silu(gate) * up)
        return self._linear("lm_head", self._norm("norm", x[-1:]))

    def answer(self, output):
        return output.argmax(1)

    def _attention(self, layer, x):
        counts = self.settings["heads"], self.settings["kv_heads"], self.settings["kv_heads"]
        qkv = self._linear(f"{layer}.self_attn.qkv", x).unflatten(1, (sum(counts), -1))
        query, key, value = qkv.transpose(0, 1)[None].split(counts, 1)
        keys, values = self.tensors[f"{layer}.keys"], self.tensors[f"{layer}.values"]
        keys[:, :, self.tensors["positions"]] = self._rotated(key)
        values[:, :, self.tensors["positions"]] = value
        if is_prompt := len(x) > 1:
            keys, values = keys[:, :, : len(x)], values[:, :, : len(x)]
        mixed = F.scaled_dot_product_attention(
            self._rotated(query), keys, values, is_causal=is_prompt, enable_gqa=True
        )
        return self._linear(f"{layer}.self_attn.o_proj", mixed[0].transpose(0, 1).flatten(1))

    def _rotated(self, x):
        cos, sin = (self.tensors[name][self.tensors["positions"]] for name in ("cos", "sin"))
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def _norm(self, name, x):
        return F.rms_norm(x, x.shape[-1:], self.tensors[f"{name}.weight"], 1e-5)


TWINS = {"encoder": Encoder, "convnet": Convnet, "decoder": Decoder}


def reference(model, weights, calls):
    """The last call's output, in a wider type than the model computes in."""
    allow_tf32(False)
    form = Form("float32" if model["fast"] else "float64", quantised=True)
    twin = TWINS[model["family"]](model["settings"], weights, form)
    return twin.forward(twin.to_device(twin.prime(calls))).cpu().numpy()


def allow_tf32(allowed):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def _widened(codes, scales, dtype):
    return (codes * scales.float()[..., None]).flatten(1).to(dtype)


def _int32(**inputs):
    return {name: np.array(x, np.int32) for name, x in inputs.items()}
