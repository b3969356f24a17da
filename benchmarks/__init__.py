"""The benchmarks that docs/benchmarks.md describes. Run them from the repository's root."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
