"""Tiny models that stand in for the manual's encoders, so that a page trains in seconds."""

import shutil

import textprep as tp
from tests import tiny
from textprep.config.topics import DEFAULT_MODEL, SENTENCE_MODEL


def save_stand_ins(folder):
    """Each has its encoder's real tokenizer, since pages show ids, and auto tells the language by it."""
    for name in (DEFAULT_MODEL, SENTENCE_MODEL):
        tokenizer = tp.load_tokenizer(name)
        sizes = {"vocab_size": len(tokenizer.vocab), "pad_token_id": tokenizer.pad_id, "hidden_size": 16}
        model = tiny.save_roberta(folder / name, **sizes)
        for file in model.glob("tokenizer*"):
            file.unlink()
        tokenizer.save(model)
    return folder


def stand_in(stand_ins, folder):
    """A folder is looked for before a hub model of the same name."""
    shutil.copytree(stand_ins, folder, dirs_exist_ok=True)
