"""Speed, memory and quality beside peers. Each module runs as `python -m benchmarks.NAME`."""
