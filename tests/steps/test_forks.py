import multiprocessing
import threading

import pytest

import textprep as tp

ROWS = [f"Très bien, row {number}" for number in range(2000)]


def run_steps(tokenizer):
    words = tp.ngrams(tp.lower(tp.tokenize(ROWS, "whitespace")), 2)
    assert tp.build_vocab(words)["très"] > 0
    assert len(tp.encode(ROWS, tokenizer)) == len(ROWS)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_forked_beside_a_busy_thread_finish(roberta):
    run_steps(roberta)  # No library's first import may be under way at a fork.
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            run_steps(roberta)

    threading.Thread(target=keep_busy, daemon=True).start()
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=run_steps, args=[roberta], daemon=True) for _ in range(8)]
    for child in children:
        child.start()
    done.set()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * len(children)
