"""SST-2 as torchtext's users wrote it: a data set, a bundle, a head and a loop. Only the imports differ.

python examples/torchtext_sst2.py --bundle ROBERTA_DISTILLED_ENCODER --max-steps 300
"""

import argparse
from itertools import islice

import torch
from torch.utils.data import DataLoader

from textprep.compat.torchtext import datasets, functional, models

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", help="the folder that holds datasets/SST2; missing files are downloaded")
parser.add_argument("--bundle", default="ROBERTA_BASE_ENCODER")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--max-steps", type=int, help="in each epoch")
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--learning-rate", type=float, default=2e-5)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
bundle = getattr(models, args.bundle)
to_ids = bundle.transform()


def as_tensors(batch):
    return functional.to_tensor(to_ids(batch["text"]), padding_value=1), torch.tensor(batch["label"])


def loader(split):
    rows = datasets.SST2(args.root, split=split)
    batches = rows.batch(args.batch_size).rows2columnar(["text", "label"]).map(as_tensors)
    return DataLoader(batches, batch_size=None, shuffle=split == "train")


train, dev = loader("train"), loader("dev")
head = models.RobertaClassificationHead(num_classes=2, input_dim=bundle.encoderConf.embedding_dim)
model = bundle.get_model(head=head).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate, fused=True)

for epoch in range(1, args.epochs + 1):
    model.train()
    for ids, labels in islice(train, args.max_steps):
        loss = torch.nn.functional.cross_entropy(model(ids.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        right = torch.cat([model(ids.to(device)).argmax(1).cpu() == labels for ids, labels in dev])
    print(f"Epoch {epoch}: dev accuracy {right.float().mean():.3f} on {len(right)} rows")
