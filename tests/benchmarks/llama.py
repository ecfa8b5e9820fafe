"""llama.cpp through its C interface, doing for each token no more than `llama-bench` does."""

import ctypes
import os
from contextlib import ExitStack
from functools import cache

import numpy as np

NO_FLASH = {"flash_attn_type": 0}
CELLS = 256
"""llama.cpp gives each sequence a multiple of this many tokens of cache."""


@cache
def library():
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def description():
    api = library()
    flags = api.llama_print_system_info().decode().removeprefix("CPU : ").split("|")
    enabled = [flag.split()[0] for flag in flags if flag.endswith("= 1 ")]
    return f"llama-cpp-python {api.__version__}: {' '.join(enabled)}"


def quantize(source, target, kind):
    api = library()
    parameters = api.llama_model_quantize_default_params()
    parameters.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if api.llama_model_quantize(os.fsencode(source), os.fsencode(target), parameters):
        raise SystemExit(f"llama.cpp could not quantise {source} to {kind}.")


class Llama(ExitStack):
    """A loaded file. Leaving it frees the model and the contexts of all its runners."""

    def __init__(self, path, threads):
        super().__init__()
        self.api = api = library()
        self.threads = threads
        parameters = api.llama_model_default_params()
        self.model = api.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.model:
            raise SystemExit(f"llama.cpp could not load {path}. Delete it, and it is made again.")
        self.callback(api.llama_model_free, self.model)
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model))

    def runner(self, steps, **settings):
        """Feeds `steps`, ids by step, sequence and token, to an empty cache. Nothing is sampled."""
        _, sequences, tokens = steps.shape
        context = self._context(sequences, len(steps) * tokens, settings)
        batches = [self._batch(ids, number * tokens) for number, ids in enumerate(steps)]
        return lambda: self._decode(context, batches)

    def logits(self, ids, **settings):
        """After each of these tokens."""
        context = self._context(1, len(ids), settings)
        self._decode(context, [self._batch(np.array([ids]), 0, wanted=len(ids))])
        shape = len(ids), self.vocabulary
        return np.ctypeslib.as_array(self.api.llama_get_logits(context), shape).copy()

    def _context(self, sequences, length, settings):
        api = self.api
        parameters = api.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max = sequences * (length + -length % CELLS), sequences
        parameters.n_threads = parameters.n_threads_batch = self.threads
        for name, value in settings.items():
            assert hasattr(parameters, name), name
            setattr(parameters, name, value)
        context = api.llama_init_from_model(self.model, parameters)
        assert context, f"llama.cpp refused {settings}."
        self.callback(api.llama_free, context)
        self._attach_threads(context)
        return context

    def _attach_threads(self, context):
        """Without a pool, llama.cpp makes one for each step. The bindings lack these calls."""
        native, parameters = self.api.llama_cpp._lib, ctypes.create_string_buffer(4096)
        native.ggml_threadpool_params_init(parameters, self.threads)
        native.ggml_threadpool_new.restype = ctypes.c_void_p
        pool = ctypes.c_void_p(native.ggml_threadpool_new(parameters))
        self.callback(native.ggml_threadpool_free, pool)
        native.llama_attach_threadpool(ctypes.c_void_p(context), pool, None)

    def _batch(self, ids, start, wanted=1):
        """With logits for the last `wanted` tokens of each sequence."""
        batch = self.api.llama_batch_init(ids.size, 0, 1)
        self.callback(self.api.llama_batch_free, batch)
        batch.n_tokens = ids.size
        for i, ((sequence, place), token) in enumerate(np.ndenumerate(ids)):
            batch.token[i], batch.pos[i] = token, start + place
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
            batch.logits[i] = place >= ids.shape[1] - wanted
        return batch

    def _decode(self, context, batches):
        api = self.api
        api.llama_memory_clear(api.llama_get_memory(context), False)
        for batch in batches:
            if status := api.llama_decode(context, batch):
                raise SystemExit(f"llama_decode failed with {status}.")
        api.llama_synchronize(context)
