"""From an ONNX file to a called endpoint. Run `luminal up --detach` first.

From a shell, the same deploy is: luminal deploy model.onnx --name encoder --budget 0
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import luminal as lm

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

file = hf_hub_download(REPOSITORY, "onnx/model.onnx")
graph = lm.from_onnx(file)  # It keeps the file's names and dynamic axes.

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
texts = tokenizer.encode_batch(["Hello world", "A second text, which is rather longer."])
inputs = {
    "input_ids": np.array([text.ids for text in texts]),
    "attention_mask": np.array([text.attention_mask for text in texts]),
    "token_type_ids": np.array([text.type_ids for text in texts]),
}

with lm.Client() as client:
    # A budget above 0 is that many seconds of search for faster kernels.
    endpoint = client.deploy(graph, name="encoder", budget=0)
    states = endpoint.infer(inputs)["last_hidden_state"]

(expected,) = onnxruntime.InferenceSession(file).run(None, inputs)
print(f"{endpoint.url} gave hidden states of shape {states.shape}.")
print(f"Largest difference from ONNX Runtime: {np.abs(states - expected).max():.1e}")
