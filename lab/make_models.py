# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.19.0", "huggingface-hub>=2.8,<3", "ml-dtypes", "numpy", "safetensors"]
# ///
# mypy: disable-error-code="import-not-found"
"""Writes one GGUF test model and its tokenizer: `uv run --script make_models.py NAME FOLDER`.

smol    SmolLM2-135M-Instruct at Q8_0. It writes English, prefills slowly and is trained to 8K.
noise   The same tokenizer over one tiny random layer. It writes noise and never stops by itself, but takes
        any window and prefills fast, so counts, templates, overflow, slots and the prompt cache are real.
caller  Like noise, but under the qwen2_5 template it answers a request that has tools with one call. The
        call's string argument has a random length, about 300 tokens on average.
hybrid  Like noise, with a recurrent layer before its attention (LFM2). The server can rewind its cache only
        to a checkpoint.
tagged  Like noise, with the tags of the Qwen, GLM, gpt-oss, Gemma 4, Mistral and Llama templates as single
        tokens, as real models have them. The server's thinking budget and its grammar for calls need that.

Only smol downloads weights. This is a script with its own environment, to keep numpy out of the project's.
"""

import json
import re
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (lets numpy read bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

Config = dict[str, Any]
Tensors = dict[str, np.ndarray]

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 262144,
}
HYBRID = {"num_hidden_layers": 2, "num_key_value_heads": [0, 1]}  # a layer with no heads is recurrent
CONVOLUTION = 3
# A server prints a visible tag like any other text, and hides a control tag unless its parser asks for it.
VISIBLE_TAGS = (
    *("<think>", "</think>", "<tool_call>", "</tool_call>"),
    *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
)
CONTROL_TAGS = (
    *("<|user|>", "<|assistant|>", "<|system|>", "<|observation|>"),
    *("<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>", "<|call|>", "<|return|>"),
    *("<|turn>", "<turn|>", "<|think|>", "<|tool>", "<tool|>", "<|tool_response>", "<tool_response|>"),
    *("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]", "[INST]", "[/INST]"),
    *("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "<|python_tag|>"),
)
TAG_TYPES = dict.fromkeys(VISIBLE_TAGS, gguf.TokenType.USER_DEFINED) | dict.fromkeys(
    CONTROL_TAGS, gguf.TokenType.CONTROL
)


def download(name: str) -> Path:
    return Path(hf_hub_download(REPO, name))


def read_json(name: str) -> Any:
    return json.loads(download(name).read_bytes())


def write_model(path: Path, config: Config, tensors: Tensors) -> None:
    is_hybrid = "blk.0.shortconv.conv.weight" in tensors
    out = gguf.GGUFWriter(path, "lfm2" if is_hybrid else "llama")
    out.add_name(path.stem)
    add_architecture(out, config)
    if is_hybrid:
        out.add_shortconv_l_cache(CONVOLUTION)
    add_tokenizer(out, config)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, weights in tensors.items():
        if weights.ndim == 2 and not name.endswith(".conv.weight"):
            out.add_tensor(name, gguf.quantize(weights, q8), raw_dtype=q8)
        else:
            out.add_tensor(name, weights)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def add_architecture(out: gguf.GGUFWriter, config: Config) -> None:
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    out.add_vocab_size(config["vocab_size"])


def add_tokenizer(out: gguf.GGUFWriter, config: Config) -> None:
    tokenizer = read_json("tokenizer.json")
    vocab = tokenizer["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.get)
    types = {token["content"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    if config["vocab_size"] > len(tokens):
        tokens += TAG_TYPES
        types |= TAG_TYPES
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(read_json("tokenizer_config.json")["chat_template"])


def trained_tensors(config: Config) -> Tensors:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = {}
    for name, stored in load_file(download("model.safetensors")).items():
        weights = stored.astype(np.float32)
        if n := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the two rotary halves
            weights = weights.reshape(n, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        tensors[names.get_name(name, try_suffixes=(".weight",))] = weights
    return tensors


def noise_tensors(config: Config) -> Tensors:
    """Return random weights for a model that writes a few plain words and never stops."""
    rng, width = np.random.default_rng(0), config["hidden_size"]

    def matrix(rows: int) -> np.ndarray:
        return rng.normal(0, 0.02, (rows, width)).astype(np.float32)

    tensors = {"token_embd.weight": matrix(config["vocab_size"])}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[f"{name}.weight"] = np.ones(width, np.float32)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}.weight"] = matrix(width)

    # Dimension 0 is the same for every token, so column 0 of the output sets each token's base odds.
    # Only 39 plain words are likely: replies are valid UTF-8, and a string never closes by chance.
    vocab = read_json("tokenizer.json")["model"]["vocab"]
    words = [i for token, i in vocab.items() if re.fullmatch("Ġ[a-z]{6,}", token)]
    tensors["token_embd.weight"][:, 0] = 1.0
    output = np.zeros((config["vocab_size"], width), np.float32)
    output[:, 0] = -4.0
    output[words[:39], 0] = 4.0
    return tensors | {"output.weight": output}


def caller_tensors(config: Config) -> Tensors:
    """Return the noise model, changed so that it opens a tool call and in time closes it."""
    tensors = noise_tensors(config)
    embedding, output = tensors["token_embd.weight"], tensors["output.weight"]
    vocab = read_json("tokenizer.json")["model"]["vocab"]
    # Each token of the opening tag gets a dimension that calls up the next; a grammar does the rest.
    opening = [vocab[token] for token in ("Ċ", "<", "tool", "_", "call", ">", "ĊĠ")]
    for dimension, (token, successor) in enumerate(pairwise(opening), start=1):
        embedding[token, dimension] = 1.0
        output[successor, dimension] = 16.0
    output[vocab['"'], 0] = 3.7  # closes the string, now and then
    output[[vocab[mark] for mark in ("}", ":", "</")], 0] = -2.0  # ahead of optional white space
    output[config["eos_token_id"], 0] = 0.0  # wins once the grammar allows no more words
    return tensors


def hybrid_tensors(config: Config) -> Tensors:
    """Return the noise model with a convolution layer put before its attention layer."""
    plain, width = noise_tensors(config), config["hidden_size"]
    tensors = {name.replace("blk.0", "blk.1"): weights for name, weights in plain.items()}
    tensors |= {name: weights for name, weights in plain.items() if "ffn" in name or "attn_norm" in name}
    tensors["token_embd_norm.weight"] = ones = tensors.pop("output_norm.weight")
    tensors |= {"blk.1.attn_q_norm.weight": ones, "blk.1.attn_k_norm.weight": ones}
    rng = np.random.default_rng(1)
    shapes = {"conv": (width, CONVOLUTION), "in_proj": (3 * width, width), "out_proj": (width, width)}
    for name, shape in shapes.items():
        tensors[f"blk.0.shortconv.{name}.weight"] = rng.normal(0, 0.02, shape).astype(np.float32)
    return tensors


def main(name: str, folder: Path) -> None:
    config = (
        read_json("config.json") | ({} if name == "smol" else TINY) | (HYBRID if name == "hybrid" else {})
    )
    if name == "tagged":
        config["vocab_size"] += len(TAG_TYPES)
    tensors = {
        "smol": trained_tensors,
        "noise": noise_tensors,
        "caller": caller_tensors,
        "hybrid": hybrid_tensors,
        "tagged": noise_tensors,
    }[name]
    write_model(folder / f"{name}.gguf", config, tensors(config))
    shutil.copyfile(download("tokenizer.json"), folder / "tokenizer.json")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
