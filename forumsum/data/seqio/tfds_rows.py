"""The examples of any TFDS data set as plain rows, as a JSON Lines file would give them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from forumsum.data.seqio.frameworks import tf, tfds
from forumsum.data.seqio.tfds_builders import translate_tfds_errors
from forumsum.storage.permissions import register_input


def read_tfds_rows(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    """Streams a split, always in the same order. Media columns are omitted, and in a TFRecord never decoded."""
    register_input(builder.data_dir)
    media_types = (tfds.features.Image, tfds.features.Audio, tfds.features.Video, tfds.features.Dataset)
    features = builder.info.features
    columns = {name: feature for name, feature in features.items() if not isinstance(feature, media_types)}
    decoders = tfds.decode.PartialDecoding(dict.fromkeys(columns, True)) if len(columns) < len(features) else None
    with translate_tfds_errors(builder.data_dir, "read"):
        for example in _iterate_examples(builder, split, decoders):
            yield {name: _convert_to_python(example[name], feature) for name, feature in columns.items()}


def _iterate_examples(builder: Any, split: str, decoders: Any) -> Iterable[dict[str, Any]]:
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:  # As built for Grain. tf.data cannot read it.
        return builder.as_data_source(split=split)
    config = tfds.ReadConfig(try_autocache=False)
    return tfds.as_numpy(builder.as_dataset(split=split, shuffle_files=False, decoders=decoders, read_config=config))


def _convert_to_python(value: Any, feature: Any) -> Any:
    if isinstance(value, dict):
        inner = feature
        while isinstance(inner, tfds.features.Sequence):
            inner = inner.feature
        features = inner if isinstance(inner, tfds.features.FeaturesDict) else dict.fromkeys(value)
        fields = {name: _convert_to_python(field, features[name]) for name, field in value.items()}
        # TFDS turns a sequence of records into a record of sequences.
        columns = list(fields.values())
        if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
            return [dict(zip(fields, record, strict=True)) for record in zip(*columns, strict=True)]
        return fields
    if isinstance(value, tf.RaggedTensor):
        value = value.to_list()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        inner = feature.feature if isinstance(feature, tfds.features.Sequence) else feature
        return [_convert_to_python(item, inner) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(feature, tfds.features.ClassLabel):
        return feature.int2str(value) if value >= 0 else None
    return value
