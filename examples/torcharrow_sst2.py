"""SST-2 as the users of TorchArrow and TorchData wrote it: pipes of frames, and five steps on a column.

python examples/torcharrow_sst2.py SST-2 --max-steps 300
"""

import argparse
import csv
import json
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import textprep.compat.torcharrow.dtypes as dt
from textprep.compat.torcharrow import functional
from textprep.compat.torcharrow._torcharrow import GPT2BPEEncoder, Vocab
from textprep.compat.torcharrow.pytorch import PadSequence
from textprep.compat.torchdata.datapipes.iter import FileOpener
from textprep.compat.torchtext import models, transforms, utils

# Nothing is downloaded from here: textprep builds these files from the hub's tokenizers.
ASSETS = "https://download.pytorch.org/models/text"
BOS, PAD, EOS = 0, 1, 2
ROW = dt.Struct([dt.Field("text", dt.string), dt.Field("label", dt.string)])


def asset(name):
    return Path(utils.get_asset_local_path(f"{ASSETS}/{name}"))


def load_encoder_and_vocab():
    ids = json.loads(asset("gpt2_bpe_encoder.json").read_bytes())
    _header, *merges = asset("gpt2_bpe_vocab.bpe").read_text(encoding="utf-8").splitlines()
    ranks = {merge: rank for rank, merge in enumerate(merges)}
    saved = torch.load(asset("roberta.vocab.pt"))
    encoder = GPT2BPEEncoder(ids, ranks, " ", transforms.bytes_to_unicode(), True)
    return encoder, Vocab(saved.get_itos(), saved.get_default_index())


def five_steps(texts, encoder, vocab):
    tokens = functional.bpe_tokenize(encoder, texts).list.slice(stop=254)
    ids = functional.add_tokens(functional.lookup_indices(vocab, tokens), [BOS], begin=True)
    return functional.add_tokens(ids, [EOS], begin=False)


def as_tensors(frame, encoder, vocab):
    frame["ids"] = five_steps(frame["text"].str.strip(), encoder, vocab)
    frame["label"] = frame["label"].map(int, dtype=dt.int64)
    return frame[["ids", "label"]].to_tensor({"ids": PadSequence(padding_value=PAD)})


def read_rows(path):
    return FileOpener([str(path)], mode="b").parse_csv(skip_lines=1, delimiter="\t", quoting=csv.QUOTE_NONE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="GLUE's SST-2 folder, with train.tsv and dev.tsv")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--max-steps", type=int, help="in each epoch")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    encoder, vocab = load_encoder_and_vocab()
    preprocess = partial(as_tensors, encoder=encoder, vocab=vocab)
    train = read_rows(args.folder / "train.tsv").in_memory_cache().shuffle()
    train = train.dataframe(args.batch_size, dtype=ROW).header(args.max_steps).map(preprocess)
    dev = read_rows(args.folder / "dev.tsv").dataframe(args.batch_size, dtype=ROW).map(preprocess)

    bundle = models.ROBERTA_BASE_ENCODER
    head = models.RobertaClassificationHead(num_classes=2, input_dim=bundle.encoderConf.embedding_dim)
    model = bundle.get_model(head=head).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate, fused=True)

    for epoch in range(1, args.epochs + 1):
        model.train()
        for batch in DataLoader(train, batch_size=None):
            loss = torch.nn.functional.cross_entropy(model(batch.ids.to(device)), batch.label.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            right = torch.cat([model(ids.to(device)).argmax(1).cpu() == labels for ids, labels in dev])
        print(f"Epoch {epoch}: dev accuracy {right.float().mean():.3f} on {len(right)} rows")


if __name__ == "__main__":
    main()
