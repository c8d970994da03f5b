"""Benchmarks that set Elbowroom beside other proxies: `uv run -m lab bench NAME`."""
