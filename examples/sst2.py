"""Fine-tune an encoder on SST-2: a preprocessing function, a DataPipe graph and a training call."""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
from huggingface_hub import hf_hub_download
from torch.utils.data import IterDataPipe

import textprep as tp
from textprep import pipes
from textprep.sst2 import LABELS, load_sst2

MAX_LENGTH = 256  # fit's default too, unless the model takes fewer tokens.
# 200 steps on the upper half of the model: a few minutes on a laptop.
QUICK = {"batch_size": 32, "learning_rate": 1e-4, "freeze_layers": 6, "max_steps": 200, "num_epochs": 5}
# ModernBERT needs a higher rate than RoBERTa, and loses six points if its lower half is frozen.
MODERNBERT = {"batch_size": 32, "learning_rate": 8e-5}


def preprocess(frame: pa.RecordBatch, tokenizer: tp.Tokenizer) -> pa.RecordBatch:
    tokens = tp.tokenize(frame["text"], tokenizer)  # [["hide", "Ġnew", ...], ...]
    tokens = tp.truncate(tokens, MAX_LENGTH - 2)
    ids = tp.lookup(tokens, tokenizer.vocab)
    ids = tp.add_tokens(ids, begin=[tokenizer.bos_id], end=[tokenizer.eos_id])
    return tp.assign(frame, input_ids=ids)


def graph(rows: pa.Table, tokenizer: tp.Tokenizer, batch_size: int, **order: int) -> IterDataPipe:
    return (
        pipes.FrameSource(rows)
        .map(partial(preprocess, tokenizer=tokenizer))
        .batch_frames(batch_size, **order)
        .to_tensors(tokenizer.pad_id)
    )


def main(args: argparse.Namespace) -> None:
    data = load_sst2(args.data_dir, allow_sample=args.allow_sample)
    tokenizer = tp.load_tokenizer(args.model)
    metrics = tp.fit(
        graph(data.train, tokenizer, args.batch_size, shuffle=True, seed=args.seed),
        graph(data.dev, tokenizer, args.batch_size),
        labels=LABELS,
        tokenizer=tokenizer,
        model=args.model,
        num_epochs=args.num_epochs,
        max_steps=args.max_steps,
        learning_rate=args.learning_rate,
        freeze_layers=args.freeze_layers,
        seed=args.seed,
        device=args.device,
        precision=args.precision,
        out=args.out or time.strftime(f"runs/{'sample' if data.is_sample else 'sst2'}-%Y%m%d-%H%M%S"),
        resume=args.resume,
        title=data.name,
    )
    print(f"{data.name}: {metrics['dev']['accuracy']:.1%} accuracy on {metrics['dev']['rows']} dev rows")


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data-dir", help="GLUE's folder or zip, or the hub's Parquet; else it is downloaded"
    )
    parser.add_argument(
        "--allow-sample", action="store_true", help="without SST-2, use a model-written sample"
    )
    parser.add_argument("--quick", action="store_true", help=f"change the defaults to {QUICK}")
    parser.add_argument("--out", help="the run folder; by default a new one under runs/")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out")
    parser.add_argument("--model", default="FacebookAI/roberta-base", help="a name on the hub, or a folder")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument("--precision", default="auto", help="auto, fp32, bf16 or fp16")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--num-epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    parser.add_argument("--max-steps", help="a number, or none")
    parser.add_argument("--freeze-layers", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    config = read_config(given.model)
    is_modernbert = config.get("model_type") == "modernbert"
    if is_modernbert:
        parser.set_defaults(**MODERNBERT)
    if given.quick:
        layers = config.get("n_layers") or config.get("num_hidden_layers", 12)
        frozen = 0 if is_modernbert else min(QUICK["freeze_layers"], layers // 2)
        parser.set_defaults(**QUICK | {"freeze_layers": frozen})
    return parser.parse_args()


def read_config(model: str) -> dict:
    folder = Path(model).expanduser()
    try:
        path = folder / "config.json" if folder.exists() else Path(hf_hub_download(model, "config.json"))
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):  # fit says what is wrong with the model.
        return {}


if __name__ == "__main__":
    try:
        main(parse_args())
    except tp.TextprepError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        print(stop, file=sys.stderr)
        sys.exit(130)
