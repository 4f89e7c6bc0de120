"""textprep's int8 export beside CTranslate2 (install it yourself) and ONNX Runtime's standard int8 export.

The peers get batches that are sorted by length, at the batch size that is fastest for each. Every contender's
time includes tokenizing. OMP_NUM_THREADS sets the number of threads for all of them.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

import textprep as tp
from benchmarks.harness import interleave, print_table, timed
from textprep.sst2 import load_sst2

BATCH_SIZES = (8, 16, 32)
Logits = Callable[[list[str]], np.ndarray]


def in_sorted_batches(
    tokenizer: Any, run: Callable[[list[list[int]]], np.ndarray], size: int, texts: list[str]
) -> np.ndarray:
    rows = tokenizer(texts)["input_ids"]
    order = np.argsort([len(row) for row in rows])
    logits = [run([rows[n] for n in order[start : start + size]]) for start in range(0, len(rows), size)]
    return np.concatenate(logits)[order.argsort()]


def standard_onnx(name: str, folder: Path) -> Callable[[list[list[int]]], np.ndarray]:
    """Export, fuse with ONNX Runtime's transformer optimizer, and quantize dynamically, as Optimum does."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, attn_implementation="eager"
    ).eval()
    names = ["input_ids", "attention_mask"]
    example = tuple(torch.ones(2, 3, dtype=torch.int64) for _ in names)
    axes = {one: {0: "rows", 1: "tokens"} for one in names}
    plain = str(folder / "plain.onnx")
    torch.onnx.export(
        model, example, plain, input_names=names, dynamic_axes=axes, dynamo=False, opset_version=17
    )
    fused = optimizer.optimize_model(
        plain, "bert", model.config.num_attention_heads, model.config.hidden_size
    )
    print(
        "The standard export's fused operators:",
        {k: v for k, v in fused.get_fused_operator_statistics().items() if v},
    )
    fused.save_model_to_file(plain)
    quantization.quantize_dynamic(
        plain,
        folder / "int8.onnx",
        per_channel=True,
        reduce_range=True,
        extra_options={"DefaultTensorType": 1},
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options)

    def run(rows: list[list[int]]) -> np.ndarray:
        ids, mask = tp.pad(rows, model.config.pad_token_id)
        return session.run(None, {"input_ids": ids, "attention_mask": mask.astype(np.int64)})[0]

    return run


def ctranslate2_encoder(name: str, folder: Path) -> Callable[[list[list[int]]], np.ndarray]:
    """Its encoder gives hidden states, so the model's own head runs after it, in torch."""
    import ctranslate2

    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    ctranslate2.converters.TransformersConverter(name).convert(str(folder / "ct2"), quantization="int8")
    encoder = ctranslate2.Encoder(
        str(folder / "ct2"), compute_type="int8", intra_threads=torch.get_num_threads()
    )

    @torch.no_grad()
    def run(rows: list[list[int]]) -> np.ndarray:
        states = torch.from_numpy(np.array(encoder.forward_batch(rows).last_hidden_state))
        if model.config.model_type == "distilbert":
            return model.classifier(model.pre_classifier(states[:, 0]).relu()).numpy()
        return model.classifier(states).numpy()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument(
        "--model",
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        help="a DistilBERT or RoBERTa for SST-2",
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    dev = load_sst2(args.sst2).dev
    texts = dev["text"].to_pylist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    onnxruntime.disable_telemetry_events()
    contenders: dict[str, Logits] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tp.export(args.model, folder / "ours", int8=True)
        ours = tp.load_model(folder / "ours")
        contenders["textprep, int8"] = ours.probabilities
        for peer, load in {"ONNX Runtime": standard_onnx, "CTranslate2": ctranslate2_encoder}.items():
            run = load(args.model, folder)
            by_size = {size: partial(in_sorted_batches, tokenizer, run, size) for size in BATCH_SIZES}
            size = min(by_size, key=lambda size: timed(partial(by_size[size], texts[:256]))["seconds"])
            contenders[f"{peer}, int8, batch {size}"] = by_size[size]

    answers = {}

    def answer(contender: str) -> None:
        answers[contender] = contenders[contender](texts)

    results = interleave({one: partial(timed, partial(answer, one)) for one in contenders}, args.rounds)
    fastest_peer = min(result["seconds"] for result in list(results.values())[1:])
    table = []
    for contender, result in results.items():
        accuracy = np.mean(answers[contender].argmax(axis=1) == dev["label"].to_numpy())
        speed = [f"{len(texts) / result['seconds']:.1f}", f"{fastest_peer / result['seconds']:.2f}×"]
        table.append([contender, *speed, f"{accuracy:.1%}"])
    print_table(["Contender", "Rows a second", "Against the fastest peer", "Accuracy"], table)
    in_fp32 = tp.load_model(args.model).probabilities(texts).argmax(axis=1)
    print(f"In fp32, the accuracy is {np.mean(in_fp32 == dev['label'].to_numpy()):.1%}.")
    alone = np.concatenate([ours.probabilities([text]) for text in texts[:300]])
    change = np.abs(alone - answers["textprep, int8"][:300]).max()
    print(f"Alone against in a batch, textprep's probabilities differ by at most {change:.1e}.")


if __name__ == "__main__":
    main()
