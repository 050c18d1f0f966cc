"""Migrates pretrained models from Hugging Face, and compares what users would see.

It downloads about 1 GB. Name checks to run only those: `check_pretrained.py gpt2`.
"""

import sys
from collections.abc import Callable
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime
import torch
import transformers

import tensorlift
from tensorlift import trees
from tensorlift.frameworks import installed

Outcome = tuple[Any, Any]
"""What the source gives, and what its translation gives."""

REVIEWS = [
    "A quiet, generous film that stays with you for days.",
    "Dull.",
    "I wanted to like it, but the plot falls apart after twenty minutes and never recovers.",
    "Great fun",
    "Neither the cast nor the script can save this one.",
]


def both_logits(model: Any, *example: np.ndarray) -> list[Callable[..., np.ndarray]]:
    """The logits of `model` and of its verified translation, as functions of arrays."""
    migrated = tensorlift.migrate(model, *example, to="keras").model

    def in_torch(*inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return np.asarray(model(*map(torch.tensor, inputs)).logits)

    def in_keras(*inputs: np.ndarray) -> np.ndarray:
        return np.asarray(migrated([*inputs] if len(inputs) > 1 else inputs[0])["logits"])

    return [in_torch, in_keras]


def gpt2() -> Outcome:
    """Twenty greedy tokens."""
    name = "openai-community/gpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    prompt = np.array([tokenizer.encode("The best way to learn a language is")])

    def continued(logits: Callable[..., np.ndarray]) -> list[str]:
        ids = prompt
        for _ in range(20):
            ids = np.concatenate([ids, logits(ids)[:, -1:].argmax(-1)], axis=1)
        return [tokenizer.decode(token) for token in ids[0, prompt.shape[1] :]]

    expected, found = map(continued, both_logits(model, prompt))
    return expected, found


def distilbert() -> Outcome:
    """The labels of a padded batch, after a migration with an example that has no padding."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def encoded(texts: list[str]) -> list[np.ndarray]:
        batch = tokenizer(texts, padding=True, return_tensors="np")
        return [batch["input_ids"], batch["attention_mask"]]

    expected, found = (
        [model.config.id2label[label] for label in logits(*encoded(REVIEWS)).argmax(-1)]
        for logits in both_logits(model, *encoded(REVIEWS[:1]))
    )
    return expected, found


def resnet() -> Outcome:
    """The top five classes of two synthetic pictures: stripes and rings."""
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    rows, columns = np.mgrid[-1:1:224j, -1:1:224j]
    patterns = np.stack([columns + rows / 3, np.hypot(rows, columns)])
    images = np.sin(25 * patterns[:, None] + np.arange(3)[:, None, None]).astype("float32")
    expected, found = (
        [
            [model.config.id2label[label] for label in row]
            for row in np.argsort(-logits(images))[:, :5]
        ]
        for logits in both_logits(model, images[:, :, :64, :64].copy())
    )
    return expected, found


def minilm() -> Outcome:
    """How alike the sentences are, from an ONNX file to each framework."""
    name = "Xenova/all-MiniLM-L6-v2"
    path = huggingface_hub.hf_hub_download(name, "onnx/model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    session = onnxruntime.InferenceSession(path)

    def encoded(texts: list[str]) -> dict[str, np.ndarray]:
        batch = tokenizer(texts, padding=True, return_tensors="np", return_token_type_ids=True)
        return {stated.name: batch[stated.name] for stated in session.get_inputs()}

    def likeness(tokens: np.ndarray) -> list[str]:
        vectors = (tokens * inputs["attention_mask"][..., None]).sum(1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return [f"{value:.3f}" for value in vectors[1:] @ vectors[0]]

    inputs, found = encoded(REVIEWS), {}
    for target in ("torch", "keras", "flax"):
        model = tensorlift.migrate(path, *encoded(REVIEWS[:2]).values(), to=target).model
        outputs = installed.model_runner(target).call(model, [*inputs.values()])
        found[target] = likeness(trees.leaves(outputs)[0])
    return dict.fromkeys(found, likeness(session.run(None, inputs)[0])), found


CHECKS = {check.__name__: check for check in (distilbert, resnet, gpt2, minilm)}

if __name__ == "__main__":
    failures = 0
    for title in sys.argv[1:] or CHECKS:
        in_source, in_target = CHECKS[title]()
        failures += in_source != in_target
        verdict = "same" if in_source == in_target else f"DIFFERENT from {in_source}"
        print(f"{title}: {verdict}: {in_target}", flush=True)
    sys.exit(bool(failures))
