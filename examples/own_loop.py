"""Fine-tune an encoder on SST-2 in a plain PyTorch loop, under a head and a loss of your own."""

import argparse

import torch
from torch import nn

import textprep as tp
from textprep import pipes
from textprep.sst2 import LABELS, load_sst2


class Classifier(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = tp.load_encoder(name, pooling="mean")
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(self.encoder.width, len(LABELS)))

    def forward(self, batch: pipes.Batch) -> torch.Tensor:
        return self.head(self.encoder(batch["input_ids"], batch["attention_mask"]))


def focal_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Cross-entropy that gives less weight to the rows that the model already gets right."""
    losses = nn.functional.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def main(args: argparse.Namespace) -> None:
    data, tokenizer = load_sst2(args.data_dir), tp.load_tokenizer(args.model)
    train, dev = (
        pipes.FrameSource(rows)
        .map(lambda frame: tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer, max_length=128)))
        .batch_frames(32, shuffle=rows is data.train)
        .to_tensors(tokenizer.pad_id)
        for rows in (data.train, data.dev)
    )
    torch.manual_seed(0)
    model = Classifier(args.model).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate, fused=True)
    scheduler = torch.optim.lr_scheduler.PolynomialLR(optimizer, total_iters=args.num_epochs * len(train))

    for epoch in range(args.num_epochs):
        pipes.set_epoch(train, epoch)
        model.train()
        for batch in train:
            batch = batch.to(args.device)
            focal_loss(model(batch), batch["label"]).backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()

        model.eval()
        with torch.no_grad():
            right = torch.cat([model(batch).argmax(1).cpu() == batch["label"] for batch in dev])
        print(f"Epoch {epoch + 1}: dev accuracy {right.float().mean():.1%}")
    if args.out:
        model.encoder.save_pretrained(args.out)
        tokenizer.save(args.out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="GLUE's SST-2 folder; else it is downloaded")
    parser.add_argument("--model", default="FacebookAI/roberta-base", help="a name on the hub, or a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--num-epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    parser.add_argument("--out", help="a folder for the tuned encoder and its tokenizer, without the head")
    main(parser.parse_args())
