"""Check, measure and train on a GPU, with no network. Each part has its own process and time limit."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.gpu import results
from benchmarks.gpu.parts import CASES, Request

ROOT = Path(__file__).resolve().parents[2]
# In seconds. Those that compile come last, since they have most use for the time that others leave.
LIMITS = {"training": 120, "prediction": 35, "example": 85, "tests": 150, "compiled": 150}


def main() -> int:
    args = parse_args()
    deadline = time.monotonic() + args.seconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parts: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch, suppress(KeyboardInterrupt):
        for number, name in enumerate(args.only):
            share = LIMITS[name] / sum(LIMITS[later] for later in args.only[number:])
            limit = share * max(0, deadline - time.monotonic())
            print(f"{name}: up to {limit:.0f} s, log in {args.out / name}.log", flush=True)
            request = Request(
                name, args.device, args.tiny, args.model, args.data_dir, args.cases, scratch, limit
            )
            parts[name] = run_part(request, args.out / f"{name}.log")
            report = results.report(args.device, args.only, parts)
            (args.out / "results.json").write_text(json.dumps(report, indent=1) + "\n")
            if parts[name]["error"] == "interrupted":
                break
    report = results.report(args.device, args.only, parts)
    results.show(report)
    print(f"\nThe same is in {args.out / 'results.json'}.")
    return 0 if report["ok"] else 1


def run_part(request: Request, log: Path) -> dict[str, Any]:
    start = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "benchmarks.gpu.parts", json.dumps(asdict(request))],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=ROOT,
            env=environment(request),
            start_new_session=True,
        )
    try:
        error = f"exit status {process.returncode}" if process.wait(request.limit) else None
    except subprocess.TimeoutExpired:
        error = f"not finished after {request.limit:.0f} s"
    except KeyboardInterrupt:
        error = "interrupted"
    with suppress(ProcessLookupError):  # The whole group: its children would keep the GPU.
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if error and error.startswith("exit"):
        error += ": " + log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
    seconds = time.monotonic() - start
    return {"error": error, "seconds": seconds, "limit": request.limit, **request.journal.read()}


def environment(request: Request) -> dict[str, str]:
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]  # Trainer would use them all.
    return os.environ | {
        "CUDA_VISIBLE_DEVICES": first_gpu if request.device == "cuda" else "",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TMPDIR": request.scratch,  # A killed process leaves nothing, and the compiler's cache starts empty.
    }


def parse_args() -> argparse.Namespace:
    def path(text: str) -> str:
        if not Path(text).expanduser().exists():
            raise argparse.ArgumentTypeError(f"{text} does not exist, and nothing is downloaded here")
        return str(Path(text).expanduser().resolve())

    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--data-dir", type=path, help="GLUE's SST-2 folder, for prediction and example")
    parser.add_argument("--model", type=path, help="the folder of a pretrained encoder, for example")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu implies --tiny")
    parser.add_argument("--tiny", action="store_true", help="rehearse with tiny models and few steps")
    parser.add_argument("--only", nargs="+", action="extend", choices=LIMITS, help="these parts alone")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="batch size and rows")
    parser.add_argument("--seconds", type=float, default=sum(LIMITS.values()), help="for all parts together")
    parser.add_argument("--out", type=Path, help="for results.json and the logs; by default new, under runs/")
    args = parser.parse_args()
    args.tiny |= args.device == "cpu"
    args.only = [name for name in LIMITS if name in (args.only or LIMITS)]
    if "example" in args.only and not args.model:
        parser.error("The example needs --model. Give it, or choose other parts with --only.")
    if {"example", "prediction"} & set(args.only) and not args.data_dir:
        parser.error(
            "The example and prediction need --data-dir. Give it, or choose other parts with --only."
        )
    args.out = (args.out or Path(time.strftime("runs/gpu-%Y%m%d-%H%M%S"))).expanduser()
    for name in ["results.json", *(f"{part}.log" for part in args.only)]:
        if (args.out / name).exists():
            parser.error(f"{args.out / name} exists already. Choose another --out.")
    args.out.mkdir(parents=True, exist_ok=True)
    return args


if __name__ == "__main__":
    sys.exit(main())
