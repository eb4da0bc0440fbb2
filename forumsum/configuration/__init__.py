"""Validation of config dataclasses, and gin parsing, macros and serialization."""
