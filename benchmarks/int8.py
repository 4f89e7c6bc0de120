"""textprep's int8 export beside CTranslate2 (install it yourself) and ONNX Runtime's standard int8 export.

The peers get batches that are sorted by length, at the batch size that is fastest for each. Each peer runs
twice: with its threads sharing each batch, which is its default, and with a batch for each thread, as in
textprep. Every contender's time includes tokenizing. OMP_NUM_THREADS sets the number of threads for all.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
from benchmarks.harness import OURS, interleave, print_table, timed
from textprep.sst2 import load_sst2

BATCH_SIZES = (8, 16, 32)
Logits = Callable[[list[str]], np.ndarray]
RunBatch = Callable[[list[list[int]]], np.ndarray]
# It is given the number of threads for each batch, and the number of batches at one time.
Peer = Callable[[int, int], RunBatch]


def in_sorted_batches(tokenizer: Any, run: RunBatch, callers: int, size: int, texts: list[str]) -> np.ndarray:
    rows = tokenizer(texts)["input_ids"]
    order = np.argsort([len(row) for row in rows])
    batches = [[rows[n] for n in order[start : start + size]] for start in range(0, len(rows), size)]
    with ThreadPoolExecutor(callers) as pool:
        return np.concatenate(list(pool.map(run, batches)))[order.argsort()]


def standard_onnx(name: str, folder: Path) -> Peer:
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

    def run(session: Any, rows: list[list[int]]) -> np.ndarray:
        ids, mask = tp.pad(rows, model.config.pad_token_id)
        return session.run(None, {"input_ids": ids, "attention_mask": mask.astype(np.int64)})[0]

    def load(threads: int, _callers: int) -> RunBatch:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return partial(run, onnxruntime.InferenceSession(folder / "int8.onnx", options))

    return load


def ctranslate2_encoder(name: str, folder: Path) -> Peer:
    """Its encoder gives hidden states, so the model's own head runs after it, in torch."""
    import ctranslate2

    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    ctranslate2.converters.TransformersConverter(name).convert(str(folder / "ct2"), quantization="int8")

    @torch.no_grad()
    def run(encoder: Any, rows: list[list[int]]) -> np.ndarray:
        states = torch.from_numpy(np.array(encoder.forward_batch(rows).last_hidden_state))
        if model.config.model_type == "distilbert":
            return model.classifier(model.pre_classifier(states[:, 0]).relu()).numpy()
        return model.classifier(states).numpy()

    def load(threads: int, callers: int) -> RunBatch:
        options = {"compute_type": "int8", "intra_threads": threads, "inter_threads": callers}
        return partial(run, ctranslate2.Encoder(str(folder / "ct2"), **options))

    return load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument(
        "--model",
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        help="a DistilBERT or RoBERTa for SST-2",
    )
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    dev = load_sst2(args.sst2).dev
    texts = dev["text"].to_pylist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    onnxruntime.disable_telemetry_events()
    contenders: dict[str, Logits] = {}
    threads = torch.get_num_threads()
    ways = {"sharing each batch": (threads, 1), "a batch for each thread": (1, threads)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tp.export(args.model, folder / "ours", int8=True)
        ours = tp.load_model(folder / "ours")
        ours.probabilities(texts[:256])
        contenders[OURS] = ours.probabilities
        for peer, convert in {"ONNX Runtime": standard_onnx, "CTranslate2": ctranslate2_encoder}.items():
            load = convert(args.model, folder)
            for way, (threads_a_batch, callers) in ways.items():
                run = partial(in_sorted_batches, tokenizer, load(threads_a_batch, callers), callers)
                run(8, texts[:32])
                size = min(BATCH_SIZES, key=lambda size: timed(partial(run, size, texts[:256]))["seconds"])
                contenders[f"{peer}, {way}, batch {size}"] = partial(run, size)

    answers = {}

    def answer(contender: str) -> None:
        answers[contender] = contenders[contender](texts)

    results = interleave({one: partial(timed, partial(answer, one)) for one in contenders}, args.rounds)
    table = []
    for contender, result in results.items():
        accuracy = np.mean(answers[contender].argmax(axis=1) == dev["label"].to_numpy())
        speed = [
            f"{len(texts) / result['seconds']:.1f}",
            f"{result['seconds'] / results[OURS]['seconds']:.2f}×",
        ]
        table.append([contender, *speed, f"{accuracy:.1%}"])
    print_table(["Contender", "Rows a second", "textprep's speed-up", "Accuracy"], table)
    in_fp32 = tp.load_model(args.model).probabilities(texts).argmax(axis=1)
    print(f"In fp32, the accuracy is {np.mean(in_fp32 == dev['label'].to_numpy()):.1%}.")
    alone = np.concatenate([ours.probabilities([text]) for text in texts[:300]])
    change = np.abs(alone - answers[OURS][:300]).max()
    print(f"Alone against in a batch, textprep's probabilities differ by at most {change:.1e}.")


if __name__ == "__main__":
    main()
