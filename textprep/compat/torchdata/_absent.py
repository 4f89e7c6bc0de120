"""What torchdata 0.9 had and this package lacks. Each error names the replacement."""

from functools import partial

from textprep.compat._absent import explain, register_stand_ins

_LOADER = "Use torch's DataLoader, with its num_workers, prefetch_factor and pin_memory."
_MODULES = {
    "dataloader2 dataloader2.adapter dataloader2.graph dataloader2.reading_service": _LOADER,
    "stateful_dataloader nodes": "Use today's torchdata, which still has it.",
    "utils datapipes.utils janitor": "Use StreamWrapper from torch.utils.data.datapipes.utils.common.",
}
NAMES = {
    "HttpReader GDriveReader OnlineReader OnDiskCacheHolder read_from_http read_from_gdrive read_from_remote "
    "on_disk_cache end_caching check_hash": "Use torchtext's utils.get_asset_local_path with FileOpener.",
    "list_files_by_ais list_files_by_fsspec list_files_by_iopath list_files_by_s3 load_files_by_ais "
    "load_files_by_s3 open_files_by_fsspec open_files_by_iopath shard_expand load_from_bz2 load_from_xz "
    "decompress extract load_parquet_as_df S3FileLister S3FileLoader FSSpecFileLister FSSpecFileOpener "
    "Decompressor ParquetDataFrameLoader": "Use pipes.FrameSource, or fsspec.open_files.",
    "drop slice flatten zip_with_map in_batch_shuffle save_to_disk save_by_fsspec save_by_iopath unzip "
    "repeat shuffled_flatmap async_map_batches threadpool_map": "Use .map, .flatmap or .map_batches.",
    "cycle enumerate add_index zip_with_iter lines_to_paragraphs zip_longest set_length memory_cell "
    "round_robin_demux load_from_rar load_from_tfrecord webdataset": "Use a small IterDataPipe of your own.",
    "SampleMultiplexer mux_longest": "Use pipes.mix on frames, or .mux and .concat on rows.",
    "IterToMapConverter to_map_datapipe": "Use datapipes.map.SequenceWrapper(dict(pipe)).",
    "FullSync fullsync sharding_round_robin_dispatch": "Use .batch_frames, or .sharding_filter on rows.",
    "Prefetcher PinMemory prefetch pin_memory": _LOADER,
}

explain_absent = partial(explain, NAMES | _MODULES, otherwise="Use .map, or a small DataPipe of your own.")
register_stand_ins("textprep.compat.torchdata", _MODULES, NAMES)
