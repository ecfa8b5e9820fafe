"""The big models as graphs. `twins` has the same in PyTorch, from the same settings.

The gains keep values near 1 through all layers, with attention neither flat nor on one key, so
that a wrong kernel anywhere shows in the output.
"""

import luminal as lm
from luminal import nn
from luminal.ir import caches
from luminal.models import bert, sentence, text
from luminal.models.decoder import Architecture, Decoder
from luminal.nn import functional as F


def encoder(settings, weights, dtype):
    config = bert.Config(
        model_type="bert",
        vocab_size=settings["vocabulary"],
        max_position_embeddings=512,
        hidden_size=settings["width"],
        intermediate_size=settings["inner"],
        num_attention_heads=settings["heads"],
        num_hidden_layers=settings["layers"],
    )
    gains = {"query": 2, "output": 0.5, "down": 0.5}
    model = _loaded(bert.Bert(config), weights, dtype, gains, ("words", "positions", "segments"))
    graph, tokens = lm.Graph(), lm.dim("tokens", 1, text.MAX_TOKENS)
    ids = graph.input("input_ids", (tokens,), "int32")
    batch = graph.pack(tokens, lm.dim("rows", 1, text.MAX_ROWS), 256)
    F.normalize(sentence.Pooling()(model(ids, batch), batch)).retrieve("embeddings")
    return graph.program()


class _Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        self.narrow = nn.Conv2d(channels, width, 1)
        self.mix = nn.Conv2d(width, width, 3, stride, 1)
        self.widen = nn.Conv2d(width, 4 * width, 1)
        self.skip = nn.Conv2d(channels, 4 * width, 1, stride) if channels != 4 * width else None

    def forward(self, x):
        y = self.widen(F.relu(self.mix(F.relu(self.narrow(x)))))
        return F.relu(y + (self.skip(x) if self.skip else x))


class _ResNet(nn.Module):
    """Version 1.5, with each batch norm folded into its convolution, as exporters leave it."""

    def __init__(self, width, depths, classes):
        self.stem, channels, stages = nn.Conv2d(3, width, 7, 2, 3), width, []
        for stage, depth in enumerate(depths):
            first = _Bottleneck(channels, width << stage, 2 if stage else 1)
            channels = 4 * width << stage
            rest = (_Bottleneck(channels, width << stage, 1) for _ in range(depth - 1))
            stages.append(nn.Sequential(first, *rest))
        self.stages, self.head = nn.Sequential(*stages), nn.Linear(channels, classes)

    def forward(self, x):
        x = self.stages(F.max_pool2d(F.relu(self.stem(x)), 3, 2, 1))
        return self.head(x.mean((2, 3)))


def convnet(settings, weights, dtype):
    model = _ResNet(settings["width"], settings["depths"], settings["classes"])
    _loaded(model, weights, dtype, {"narrow": 1.4, "mix": 1.4, "widen": 0.5})
    graph, side = lm.Graph(), settings["side"]
    model(graph.input("images", ("batch", 3, side, side))).retrieve("logits")
    return graph.program()


def decoder(settings, weights, dtype):
    head_width, theta = settings["width"] // settings["heads"], settings["theta"]
    architecture = Architecture(
        **{name: settings[name] for name in ("vocabulary", "width", "inner", "heads", "kv_heads")},
        context=8192,
        head_width=head_width,
        windows=[None] * settings["layers"],
        frequencies=[theta ** (-n / head_width) for n in range(0, head_width, 2)],
        eps=1e-5,
    )
    gains = {"embed_tokens": settings["width"] ** 0.5, "q_proj": 2, "o_proj": 0.5, "down_proj": 0.5}
    program = _loaded(Decoder(architecture), weights, dtype, gains).graph().program()
    return caches.resized(program, -(-settings["context"] // program.paging.page_tokens))


def _loaded(model, weights, dtype, gains, tables=()):
    """Matrices are stored as `dtype`. All else, like the `tables`, stays in float32."""

    def weight(name, shape):
        layer = name.removesuffix(".weight").rpartition(".")[2]
        if layer in tables:
            return weights.between(name, shape, -1, 1)
        if len(shape) > 1:
            return weights.matrix(name, shape, dtype, gains.get(layer, 1))
        return weights.between(name, shape, *((-0.1, 0.1) if "bias" in name else (0.8, 1.2)))

    model.load_state_dict({name: weight(name, x.shape) for name, x in model.named_parameters()})
    return model
