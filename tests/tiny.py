"""Small random models and an easy task, on which training takes a second."""

import json
import random
from pathlib import Path

from textprep.base.hub import ModelFiles

SAMPLES = Path(__file__).parent / "released" / "samples"
GOOD = ["lovely", "great", "warm", "funny", "superb"]
BAD = ["dull", "awful", "cold", "tired", "weak"]
# Its window is shorter than the tests' rows, and it has dropout, as the other families do.
SMALL_MODERNBERT = {
    "max_position_embeddings": 512,
    "local_attention": 6,
    "embedding_dropout": 0.1,
    "mlp_dropout": 0.2,
    "classifier_dropout": 0.3,
    "pad_token_id": 1,
    **dict.fromkeys(["bos_token_id", "cls_token_id"], 0),
    **dict.fromkeys(["eos_token_id", "sep_token_id"], 2),
}
FILLER = ["the", "film", "plot", "is", "a", "very", "and", "cast"]


def sentence(generator, *clues):
    words = [*generator.choices(FILLER, k=generator.randint(1, 9)), *map(generator.choice, clues)]
    generator.shuffle(words)
    return " ".join(words)


def reviews(rows, seed=0):
    generator = random.Random(seed)
    labels = [["good", "bad"][row % 2] for row in range(rows)]
    return [(sentence(generator, GOOD if label == "good" else BAD), label) for label in labels]


def write_csv(path, rows, header="text,label"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def save_roberta(folder, **sizes):
    """A RoBERTa checkpoint with random weights, and a tokenizer of its own. It needs no download."""
    import tokenizers
    import torch

    from textprep.model.config import EncoderConfig
    from textprep.model.head import Head
    from textprep.model.packed import PackedClassifier
    from textprep.model.transformer import Transformer

    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [text for text, _ in reviews(200)],
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        show_progress=False,
    )
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 512}))

    small = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = EncoderConfig(**{"vocab_size": tokenizer.get_vocab_size(), **small, **sizes})
    model = PackedClassifier(Transformer(config), Head(config, 2))
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.to_empty(device="cpu").state_dict().items():
        weight.normal_(1.0 if name.endswith("norm.weight") else 0.0, 0.02, generator=generator)
    model.save(folder, {"architectures": ["RobertaForMaskedLM"]})
    return folder


def save_other_encoder(folder, kind, **config):
    """One of transformers' encoders with random weights, and the tokenizer of `save_roberta`."""
    import torch
    import transformers

    import textprep as tp

    tokenizer = tp.load_tokenizer(save_roberta(folder.with_name(f"{folder.name}-tokenizer")))
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer.vocab), **sizes | config)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save(folder)
    return folder


def save_random(folder, kind, auto_class="AutoModel", **config):
    """One of transformers' models, whose weights are large enough for any mix-up to show. It is returned."""
    import torch
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes["hidden_dim" if kind == "distilbert" else "intermediate_size"] = 24
    if kind == "modernbert":
        sizes |= SMALL_MODERNBERT
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes | config)
    model = getattr(transformers, auto_class).from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)  # Biases and norms start out all alike.
    model.save_pretrained(folder)
    return model


def find_file(model, name):
    return ModelFiles.resolve(model).find(name)


def weights_of(run):
    """Return the bytes of a run's tensors, without the header, which also has notes on the folder."""
    content = (run / "model" / "model.safetensors").read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


def log_of(run, kind):
    entries = map(json.loads, (run / "log.jsonl").read_text(encoding="utf-8").splitlines())
    return [entry for entry in entries if entry["kind"] == kind]


def steps_in(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("step-????????"))


def stop_at(step):
    return lambda event: event.kind == "step" and event.step == step and event.stop()
