"""Speed and memory beside peers. Each module prints one table: python -m benchmarks.NAME."""
