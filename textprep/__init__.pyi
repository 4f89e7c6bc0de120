# The public names. Type checkers read this file, and `__init__.py` loads each name from it on first use.
from .batching.plan import plan_batches as plan_batches
from .commands.audit import audit as audit
from .commands.calibrate import calibrate as calibrate
from .commands.compare import compare as compare
from .commands.distill import distill as distill
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.fit import fit as fit
from .commands.inspect import inspect as inspect
from .commands.load_model import load_model as load_model
from .commands.predict import predict as predict
from .commands.prepare import prepare as prepare
from .commands.search import search as search
from .commands.select import select as select
from .commands.train import train as train
from .errors import TextprepError as TextprepError
from .frames.reading import read_frames as read_frames
from .model.encoder import load_encoder as load_encoder
from .steps.chunking import chunk as chunk
from .steps.cleaning import lower as lower, normalize as normalize, replace as replace
from .steps.columns import assign as assign
from .steps.counting import build_vocab as build_vocab
from .steps.encoding import (
    decode as decode,
    encode as encode,
    token_spans as token_spans,
    tokenize as tokenize,
)
from .steps.labels import encode_labels as encode_labels
from .steps.language_models import mask_tokens as mask_tokens, pack as pack
from .steps.lists import add_tokens as add_tokens, pad as pad, truncate as truncate
from .steps.loading import load_tokenizer as load_tokenizer
from .steps.neighbours import ngrams as ngrams, sliding_windows as sliding_windows
from .steps.tagging import encode_words as encode_words
from .steps.tokenizer import Tokenizer as Tokenizer
from .steps.vectors import load_vectors as load_vectors
from .steps.vocab import Vocab as Vocab, lookup as lookup

__version__: str
