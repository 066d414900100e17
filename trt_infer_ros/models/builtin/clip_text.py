"""OWL-ViT's text half: CLIP's tokenizer, and its transformer in NumPy, so that any robot has it."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from trt_infer_ros.errors import SettingsError, require
from trt_infer_ros.settings.parsers import shortened

HEADS = 8
LAYERS = 12
START = 49406
END = 49407
MOST_TOKENS = 14  # between those two
PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"  # that no token spans

Weight = Callable[[str], np.ndarray]


def tokenizers() -> Any:
    """The library, or an error that says how to install it."""
    return require("tokenizers", package="tokenizers", purpose="prompts")


def pack(weights: Mapping[str, np.ndarray], vocabulary: Path, merges: Path) -> bytes:
    """The text half of a checkpoint and its tokenizer, as the file that `embed` reads."""
    own = {}
    for name, values in weights.items():
        if name.startswith("owlvit.text_"):
            own[name.removeprefix("owlvit.").removeprefix("text_model.")] = values
    return safetensors.numpy.save(own, {"tokenizer": _describe_tokenizer(vocabulary, merges)})


def _describe_tokenizer(vocabulary: Path, merges: Path) -> str:
    """As a tokenizer.json, which the checkpoint lacks and each release of the library reads."""
    _, *pairs = merges.read_text("utf-8").splitlines()  # after a line with its version
    pieces = {"type": "Split", "pattern": {"Regex": PIECES}, "behavior": "Removed", "invert": True}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    description = {
        "version": "1.0",
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [pieces, as_bytes]},
        "model": {
            "type": "BPE",
            "end_of_word_suffix": "</w>",
            "vocab": json.loads(vocabulary.read_bytes()),
            "merges": pairs,
        },
    }
    return json.dumps(description)


def _load_tokenizer(description: str) -> Any:
    tokenizer = tokenizers().Tokenizer.from_str(description)
    if hasattr(tokenizer, "compile"):  # from release 1.0, which JetPack's Python is too old for
        return tokenizer.compile()
    return tokenizer


def embed(path: Path, prompts: Sequence[str]) -> np.ndarray:
    """float32 [prompts, 512], each of length 1."""
    with safe_open(path, "numpy") as file:
        tokenizer = _load_tokenizer(file.metadata()["tokenizer"])
        rows = [_tokens_of(prompt, tokenizer) for prompt in prompts]
        _refuse_doubles(prompts, rows)
        positions = file.get_tensor("embeddings.position_embedding.weight")
        table = file.get_slice("embeddings.token_embedding.weight")
        x = np.zeros((len(rows), max(map(len, rows)), positions.shape[1]), np.float32)
        for index, row in enumerate(rows):
            for place, token in enumerate(row):
                x[index, place] = table[token : token + 1][0] + positions[place]
        for index in range(LAYERS):
            x = _layer(file.get_tensor, f"encoder.layers.{index}", x)
        # A token attends only to those before it, so the last has read the prompt and no padding.
        ends = np.array([x[index, len(row) - 1] for index, row in enumerate(rows)])
        ends = _layer_norm(file.get_tensor, "final_layer_norm", ends)
        vectors = ends @ file.get_tensor("text_projection.weight").T
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _tokens_of(prompt: str, tokenizer: Any) -> tuple[int, ...]:
    tokens = tokenizer.encode(prompt).ids
    if len(tokens) > MOST_TOKENS:
        raise SettingsError(
            f"the prompt '{shortened(prompt)}' has {len(tokens)} tokens, and the model reads "
            f"{MOST_TOKENS}.\nName the thing in a few English words, as in 'a red safety vest'."
        )
    return START, *tokens, END


def _refuse_doubles(prompts: Sequence[str], rows: Sequence[tuple[int, ...]]) -> None:
    """Of two prompts with the same score, the second would never be reported."""
    for index, row in enumerate(rows):
        first = rows.index(row)
        if first < index:
            raise SettingsError(
                f"the prompts '{prompts[first]}' and '{prompts[index]}' are the same to the model."
                "\nLeave one out."
            )


def _layer(weight: Weight, layer: str, x: np.ndarray) -> np.ndarray:
    x = x + _attention(weight, f"{layer}.self_attn", _layer_norm(weight, f"{layer}.layer_norm1", x))
    hidden = _linear(weight, f"{layer}.mlp.fc1", _layer_norm(weight, f"{layer}.layer_norm2", x))
    hidden *= 0.5 + 0.5 * np.tanh(0.851 * hidden)  # CLIP's quick GELU
    return x + _linear(weight, f"{layer}.mlp.fc2", hidden)


def _attention(weight: Weight, layer: str, x: np.ndarray) -> np.ndarray:
    prompts, length, width = x.shape

    def split(name: str) -> np.ndarray:
        values = _linear(weight, f"{layer}.{name}", x)
        return values.reshape(prompts, length, HEADS, -1).swapaxes(1, 2)

    logits = split("q_proj") @ split("k_proj").swapaxes(2, 3) * (width // HEADS) ** -0.5
    logits[..., ~np.tri(length, dtype=bool)] = -np.inf
    shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares /= shares.sum(axis=-1, keepdims=True)
    mixed = (shares @ split("v_proj")).swapaxes(1, 2).reshape(x.shape)
    return _linear(weight, f"{layer}.out_proj", mixed)


def _linear(weight: Weight, layer: str, x: np.ndarray) -> np.ndarray:
    rows = x.reshape(-1, x.shape[-1]) @ weight(f"{layer}.weight").T + weight(f"{layer}.bias")
    return rows.reshape(*x.shape[:-1], -1)


def _layer_norm(weight: Weight, layer: str, x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    normalised = centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return normalised * weight(f"{layer}.weight") + weight(f"{layer}.bias")
