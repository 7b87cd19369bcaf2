"""Where the project's files lie."""

from pathlib import Path

SUPPORT = Path(__file__).parent
STORED = SUPPORT.with_name("stored")
ROOT = SUPPORT.parents[1]
