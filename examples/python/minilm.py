"""Real embeddings, from the model all-MiniLM-L6-v2."""

from functools import cache

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
options = onnxruntime.SessionOptions()
# One short text at a time gains nothing from more threads.
options.intra_op_num_threads = 1
model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)


@cache
def embed(text: str) -> list[float]:
    """A vector of length 1, with 384 dimensions."""
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    vector = model.run(None, inputs)[0][0].mean(axis=0)
    return [float(value) for value in vector / np.linalg.norm(vector)]
