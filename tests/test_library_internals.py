"""Where textprep leans on a library's internals, a test here fails when the library changes them.

Three more such places have their tests beside their code: the heap's tuning in `model/test_heap.py`, oneDNN's
operator in `model/test_cpu_kernels.py`, and Ray's loopback switches in `data/test_ray.py`.
"""

import csv
import logging

import pytest

from textprep.base.notices import notices, warnings_so_far


def test_the_classes_that_pipes_look_for_on_the_call_stack_still_exist():
    from accelerate import data_loader
    from torch.utils.data import dataloader
    from torch.utils.data.datapipes import datapipe, iter as stages

    from textprep.pipes import checks

    assert all("__iter__" in vars(getattr(data_loader, name)) for name in checks._ACCELERATE)
    assert (stages.ShardingFilter.__name__, stages.Shuffler.__name__) == (
        checks.SHARDING_FILTER,
        checks.SHUFFLER,
    )
    assert {
        stages.Mapper.__name__,
        datapipe._IterDataPipeSerializationWrapper.__name__,
    } <= checks._NEVER_SHARDING
    assert dataloader._MultiProcessingDataLoaderIter._reset.__qualname__.endswith("DataLoaderIter._reset")


def test_the_bytecode_still_tells_an_import_from_an_attribute():
    from textprep.compat.torchtext import transforms

    assert not hasattr(transforms, "CLIPTokenizer")
    with pytest.raises(ImportError, match=r"Use tp\.load_tokenizer"):
        from textprep.compat.torchtext.transforms import CLIPTokenizer  # noqa: F401


def test_the_hubs_cache_still_marks_absent_files_in_no_exist(tmp_path):
    import huggingface_hub

    commit = "a" * 40
    cache = tmp_path / "models--some--model"
    (cache / "snapshots" / commit).mkdir(parents=True)

    def look_up():
        return huggingface_hub.try_to_load_from_cache("some/model", "vocab.txt", tmp_path, commit)

    assert look_up() is None
    (cache / ".no_exist" / commit).mkdir(parents=True)
    (cache / ".no_exist" / commit / "vocab.txt").touch()
    assert look_up() is huggingface_hub._CACHED_NO_EXIST


def test_our_csv_parser_still_has_a_field_limit_of_its_own():
    from textprep.frames.formats.dialect import CSV_PARSER

    long_cell = "x" * (csv.field_size_limit() + 1)
    assert next(CSV_PARSER.reader([long_cell])) == [long_cell]
    with pytest.raises(csv.Error, match="field limit"):
        next(csv.reader([long_cell]))


def test_transformers_still_draws_no_bar_while_we_load(capsys):
    from textprep.model.padded import quiet_transformers

    with quiet_transformers() as transformers:
        list(transformers.logging.tqdm(range(3), desc="Quiet"))
    list(transformers.logging.tqdm(range(3), desc="Loud"))
    drawn = capsys.readouterr().err
    assert "Quiet" not in drawn and "Loud" in drawn


def test_logging_still_passes_over_a_record_whose_level_we_lower(caplog):
    caplog.set_level(logging.ERROR, "textprep")
    caplog.handler.setLevel(logging.NOTSET)
    with notices():
        logging.getLogger("textprep.runs").warning("Only for the report.")
        assert warnings_so_far() == ["Only for the report."]
    assert not caplog.records
