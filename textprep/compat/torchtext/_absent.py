"""What torchtext had and this package lacks. Each error names the replacement."""

from functools import partial
from typing import NoReturn

import torch

from textprep.compat._absent import explain, register_stand_ins
from textprep.errors import TextprepError

_PACKAGE = "textprep.compat.torchtext"
_T5 = " ".join(
    f"{size}{part}"
    for size in [f"T5_{size}" for size in ("SMALL", "BASE", "LARGE", "3B", "11B")]
    + [f"FLAN_T5_{size}" for size in ("BASE", "LARGE", "XL", "XXL")]
    for part in ("", "_ENCODER", "_GENERATION")
)
_FIELDS = "Use a preprocess function on columns, and tp.plan_batches or batch_frames for the batches."
_PROTOTYPES = "Use the names in transforms and vocab, or steps such as tp.tokenize and tp.lookup."
_WHOLE_MODULES = {
    "nn nn.modules": "Use torch.nn.MultiheadAttention or torch.nn.functional.scaled_dot_product_attention.",
    "legacy legacy.data legacy.datasets legacy.vocab": _FIELDS,
    "prototype prototype.transforms prototype.models prototype.generate": _PROTOTYPES,
    "experimental experimental.transforms experimental.datasets experimental.vectors": _PROTOTYPES,
    "data.datasets_utils": "Use tp.read_frames or pipes.FrameSource on your files.",
    "models.t5": "Use transformers' T5ForConditionalGeneration.",
    "models.roberta models.roberta.bundler models.roberta.model": f"Use the names in {_PACKAGE}.models.",
    "vocab.vocab vocab.vocab_factory vocab.vectors": f"Use the names in {_PACKAGE}.vocab.",
}
_NAMES = {
    "CLIPTokenizer CharBPETokenizer get_pairs": "Use tp.load_tokenizer with the model's tokenizer.json.",
    "download_from_url reporthook get_lock_dir": "Use utils.get_asset_local_path.",
    "extract_archive": "Use shutil.unpack_archive.",
    "validate_file": "Use hashlib.file_digest.",
    "unicode_csv_reader": "Use csv.reader or tp.read_frames.",
    "RegexTokenizer custom_replace filter_wikipedia_xml": "Use tp.replace, then tp.tokenize.",
    "simple_space_split": 'Use tp.tokenize(column, "whitespace").',
    "numericalize_tokens_from_iterator": "Use transforms.VocabTransform or tp.lookup.",
    "MaskTransform": "Use tp.mask_tokens.",
    "generate_sp_model": "Use sentencepiece.SentencePieceTrainer.train.",
    "load_sp_model sentencepiece_tokenizer sentencepiece_numericalizer": (
        "Use transforms.SentencePieceTokenizer, or sentencepiece.SentencePieceProcessor for ids."
    ),
    "interleave_keys RandomShuffler": "Use tp.plan_batches, which sorts by length and shuffles.",
    "is_tokenizer_serializable dtype_to_attr get_torch_version": "Use pickle and torch's own functions.",
    "Field LabelField RawField NestedField Example Dataset TabularDataset Batch Iterator BucketIterator "
    "BPTTIterator Pipeline": _FIELDS,
    "CharNGram pretrained_aliases": "Use vocab.GloVe, vocab.FastText, or vocab.Vectors with a text file.",
    "AmazonReviewFull AmazonReviewPolarity CC100 CNNDM CoLA CoNLL2000Chunking DBpedia EnWik9 IWSLT2016 "
    "IWSLT2017 MNLI MRPC Multi30k PennTreebank QNLI QQP RTE SQuAD1 SQuAD2 STSB SogouNews UDPOS WNLI "
    "WikiText103 WikiText2 YahooAnswers YelpReviewFull YelpReviewPolarity DATASETS URLS MD5 NUM_LINES": (
        "Use Hugging Face's datasets.load_dataset, or tp.read_frames on the data set's files. textprep "
        "provides only SST2, AG_NEWS and IMDB."
    ),
    "RobertaBundle RobertaEncoderConf RobertaModel build_model": (
        "Use a bundle's get_model, or tp.load_encoder with a model's folder or hub name."
    ),
    f"T5Bundle T5Conf T5Model T5Transform {_T5}": "Use transformers' T5ForConditionalGeneration.",
}

explain_absent = partial(explain, _NAMES | _WHOLE_MODULES)
register_stand_ins(_PACKAGE, _WHOLE_MODULES, _NAMES)


def refuse_torchscript(*_: object) -> NoReturn:
    raise _TorchScriptError(
        f"{_PACKAGE} has no TorchScript. Call transforms and vocabularies as they are, and save them with "
        "pickle or torch.save. For a model, save its state_dict, or use textprep train and textprep export."
    )


class _TorchScriptError(TextprepError, RuntimeError):
    """The error for a use of TorchScript. It is a RuntimeError, as torch.jit's own failures are."""


class EagerModule(torch.nn.Module):
    __prepare_scriptable__ = refuse_torchscript  # torch.jit.script calls this on each submodule.
