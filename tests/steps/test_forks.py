import multiprocessing
import threading

import pyarrow as pa
import pytest

import textprep as tp
from tests.systems import needs_fork
from textprep.steps import threads
from textprep.steps.ragged import Ragged

ROWS = [f"Très bien, row {number:020}" for number in range(2000)]  # Enough distinct bytes to load tokie.


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "_BYTES_PER_THREAD", 2**13)
    before = pa.cpu_count()
    pa.set_cpu_count(3)
    yield
    pa.set_cpu_count(before)


@pytest.fixture(scope="module", params=["FacebookAI/roberta-base", "google-bert/bert-base-uncased"])
def tokenizer(request):
    return tp.load_tokenizer(request.param)


def threads_used():
    """Each part waits until as many threads as are allowed have one."""
    used, barrier = set(), threading.Barrier(threads.thread_count(), timeout=60)

    def note(part):
        used.add(threading.get_ident())
        barrier.wait()
        return Ragged.of_lists([[]] * len(part))

    threads.map_parts(note, pa.array(ROWS, pa.large_string()), 2**20)
    return len(used)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_follow_pyarrows_setting_except_in_workers(three_threads):
    assert threads_used() == 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(threads_used) == 1
    pa.set_cpu_count(1)
    assert threads_used() == 1


def test_threads_give_the_same_rows(tokenizer, three_threads):
    rows = ["", *ROWS, None, "a long row " * 9000, *ROWS, ""]
    column = pa.array(["before", *rows], pa.large_string())[1:]
    expected = [tp.encode([row], tokenizer, max_length=9)[0].as_py() for row in rows]
    assert tp.encode(column, tokenizer, max_length=9).to_pylist() == expected
    tokens = tp.tokenize(column, tokenizer)
    pa.set_cpu_count(1)
    assert tokens == tp.tokenize(column, tokenizer)


def run_steps(tokenizer, expected):
    words = tp.ngrams(tp.lower(tp.tokenize(ROWS, "whitespace")), 2)
    assert tp.build_vocab(words)["très"] > 0
    assert tp.encode(ROWS, tokenizer) == expected
    assert tp.encode(ROWS[:1], tokenizer) == expected[:1]


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_forked_beside_a_busy_thread_finish(tokenizer, three_threads):
    arguments = tokenizer, tp.encode(ROWS, tokenizer)
    run_steps(*arguments)  # No library's first import may be under way at a fork.
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            run_steps(*arguments)

    busy = threading.Thread(target=keep_busy, daemon=True)
    busy.start()
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=run_steps, args=arguments, daemon=True) for _ in range(8)]
    for child in children:
        child.start()
    done.set()
    busy.join()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * len(children)
