"""Transcribing in this process, by the gateway's steps and by transformers."""

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from luminal.bundle import SAMPLE_RATE, TOKENIZER
from luminal_executors import open_device
from luminal_executors.generation import Engine, Limits, Vocabulary
from luminal_gateway.speech.spelling import Spelling
from luminal_gateway.speech.transcriber import Transcriber, Wishes
from tests.executors.generation.models import finish


class Ours:
    def __init__(self, bundle, artifact, threads=None):
        device, self.task = open_device("cpu", threads), bundle.task
        decoder, encoder = device.load(artifact), device.load(artifact.encoder)
        limits, vocabulary = Limits.of(artifact, self.task.context), bundle.assets[TOKENIZER]
        self.engine = Engine(decoder, limits, Vocabulary(vocabulary), encoder)
        self.spelling = Spelling(bundle)

    def segments(self, samples, **wishes):
        heard = Transcriber(self.task, self.task.context, len(samples), Wishes(**wishes))
        while not heard.done:
            window = samples[heard.place :][: self.task.window_samples].tobytes()
            (((reply,), _),) = finish(self.engine, heard.request(window))
            heard.take(reply)
        return heard.segments

    def text(self, samples, **wishes):
        ids = (token for segment in self.segments(samples, **wishes) for token in segment.ids)
        return self.spelling.text(ids).strip()


class Transformers:
    """As its documentation has it: greedy, in float32, and with timestamps if over 30 s."""

    def __init__(self, name):
        self.processor = WhisperProcessor.from_pretrained(name)
        self.model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)

    def generate(self, samples, prompt=None, **options):
        long = len(samples) > self.processor.feature_extractor.n_samples
        whole = {"truncation": False, "padding": "longest"} if long else {}
        features = self.processor(
            samples.astype("float32") / 2**15,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **whole,
        )
        if prompt:
            options["prompt_ids"] = self.processor.get_prompt_ids(prompt, return_tensors="pt")
        with torch.inference_mode():
            return self.model.generate(**features, **{"return_timestamps": long} | options)

    def text(self, samples, **options):
        (ids,) = self.generate(samples, **options)
        return self.processor.decode(ids, skip_special_tokens=True).strip()

    def segments(self, samples, **options):
        found = self.generate(samples, return_timestamps=True, return_segments=True, **options)
        decode = self.processor.decode
        return [
            (round(float(x["start"]), 2), round(float(x["end"]), 2), decode(x["tokens"], True))
            for x in found["segments"][0]
        ]
