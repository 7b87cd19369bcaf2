"""Hooks into other people's tools: setuptools, hatchling and PyInstaller."""
