"""The records of `ir.systems`, for the modules that still import them from here."""

from ...ir.systems import SYSTEMS, System

__all__ = ["SYSTEMS", "System"]
