"""textprep's int8 export beside those of CTranslate2, OpenVINO and ONNX Runtime.

Install ctranslate2, openvino and nncf yourself. The peers get batches that are sorted by length, at the batch
size that is fastest for each. Each peer runs twice: with its threads sharing each batch, which is its
default, and with a batch for each thread, as in textprep. Every contender's time includes tokenizing.
OMP_NUM_THREADS sets the number of threads for all.
"""

import argparse
import queue
import sys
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
from benchmarks.labelled_data import draw
from textprep.sst2 import load_sst2

# OpenVINO and NNCF send usage statistics, from their import on, unless they fail to import this package.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

PEERS = ["ONNX Runtime", "CTranslate2", "OpenVINO"]
BATCH_SIZES = (8, 16, 32)
CALIBRATION_ROWS = 300  # NNCF's default.
INPUTS = ["input_ids", "attention_mask"]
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


def padded(model: Any, rows: list[list[int]]) -> dict[str, np.ndarray]:
    ids, mask = tp.pad(rows, model.config.pad_token_id)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def standard_onnx(name: str, folder: Path) -> Peer:
    """Export, fuse with ONNX Runtime's transformer optimizer, and quantize dynamically, as Optimum does."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, attn_implementation="eager"
    ).eval()
    path = folder / "int8.onnx"
    if not path.exists():
        example = tuple(torch.ones(2, 3, dtype=torch.int64) for _ in INPUTS)
        axes = {one: {0: "rows", 1: "tokens"} for one in INPUTS}
        plain = str(folder / "plain.onnx")
        torch.onnx.export(
            model, example, plain, input_names=INPUTS, dynamic_axes=axes, dynamo=False, opset_version=17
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
            plain, path, per_channel=True, reduce_range=True, extra_options={"DefaultTensorType": 1}
        )

    def load(threads: int, _callers: int) -> RunBatch:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        return lambda rows: session.run(None, padded(model, rows))[0]

    return load


def static_openvino(name: str, folder: Path, calibration: list[list[int]]) -> Peer:
    """Quantize weights and activations with NNCF's recipe for transformers, which includes SmoothQuant."""
    import nncf
    import openvino

    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    path = folder / "openvino.xml"
    if not path.exists():
        example = {one: torch.tensor([[1, 1, 1], [1, 1, 0]]) for one in INPUTS}
        quantized = nncf.quantize(
            openvino.convert_model(model, example_input=example),
            nncf.Dataset([padded(model, [row]) for row in calibration]),
            model_type=nncf.ModelType.TRANSFORMER,
            # Seven bits for the weights, since eight overflow on a processor without VNNI.
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        )
        openvino.save_model(quantized, path, compress_to_fp16=False)

    def load(threads: int, callers: int) -> RunBatch:
        options = {"INFERENCE_NUM_THREADS": threads * callers, "NUM_STREAMS": callers}
        compiled = openvino.Core().compile_model(path, "CPU", options)
        requests = queue.SimpleQueue()
        for _ in range(callers):
            requests.put(compiled.create_infer_request())

        def run(rows: list[list[int]]) -> np.ndarray:
            request = requests.get()
            logits = request.infer(padded(model, rows))[0]
            requests.put(request)
            return logits

        return run

    return load


def ctranslate2_encoder(name: str, folder: Path) -> Peer:
    """Its encoder gives hidden states, so the model's own head runs after it, in torch."""
    import ctranslate2

    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    path = folder / "ct2"
    if not path.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(path), quantization="int8")

    @torch.no_grad()
    def run(encoder: Any, rows: list[list[int]]) -> np.ndarray:
        states = torch.from_numpy(np.array(encoder.forward_batch(rows).last_hidden_state))
        if model.config.model_type == "distilbert":
            return model.classifier(model.pre_classifier(states[:, 0]).relu()).numpy()
        return model.classifier(states).numpy()

    def load(threads: int, callers: int) -> RunBatch:
        options = {"compute_type": "int8", "intra_threads": threads, "inter_threads": callers}
        return partial(run, ctranslate2.Encoder(str(path), **options))

    return load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument(
        "--model",
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        help="a DistilBERT or RoBERTa for SST-2",
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' exports for later runs")
    args = parser.parse_args()
    splits = load_sst2(args.sst2)
    dev = splits.dev
    texts = dev["text"].to_pylist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    calibration = tokenizer(draw(splits.train, 0, rows=CALIBRATION_ROWS)["text"].to_pylist())["input_ids"]
    converters = {
        "ONNX Runtime": standard_onnx,
        "CTranslate2": ctranslate2_encoder,
        "OpenVINO": partial(static_openvino, calibration=calibration),
    }
    onnxruntime.disable_telemetry_events()
    contenders: dict[str, Logits] = {}
    threads = torch.get_num_threads()
    ways = {"sharing each batch": (threads, 1), "a batch for each thread": (1, threads)}
    with tempfile.TemporaryDirectory() as name:
        folder = args.keep or Path(name)
        folder.mkdir(parents=True, exist_ok=True)
        tp.export(args.model, Path(name, "ours"), int8=True)
        ours = tp.load_model(Path(name, "ours"))
        ours.probabilities(texts[:256])
        contenders[OURS] = ours.probabilities
        for peer in args.peers:
            load = converters[peer](args.model, folder)
            for way, (threads_a_batch, callers) in ways.items():
                run = partial(in_sorted_batches, tokenizer, load(threads_a_batch, callers), callers)
                run(8, texts[:32])
                size = min(BATCH_SIZES, key=lambda size: timed(partial(run, size, texts[:256]))["seconds"])
                contenders[f"{peer}, {way}, batch {size}"] = partial(run, size)

    answers = {}

    def answer(contender: str) -> None:
        # textprep follows torch's number of threads, which loading CTranslate2 changes. That peer's head gets
        # one thread, since more would take time from its encoder.
        torch.set_num_threads(threads if contender == OURS else 1)
        answers[contender] = contenders[contender](texts)

    results = interleave({one: partial(timed, partial(answer, one)) for one in contenders}, args.rounds)
    torch.set_num_threads(threads)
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
