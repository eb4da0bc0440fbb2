"""Annotations that the config dataclasses share. `validate_config` enforces their ranges."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Rate = Annotated[float, Meta(ge=0, lt=1)]

InMemoryData = Iterable[Any]
"""A list of rows or Conversations, a DataFrame or a `datasets.Dataset`."""
