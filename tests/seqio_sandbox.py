"""What the tests of tasks share. TensorFlow is imported late, so that collecting tests stays quick."""

import json
import sys

import pytest

from forumsum.data.catalog import open_sources, use_tfds_data_dir
from forumsum.data.task_discovery import get_builtin_tasks, get_registered_names


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """An empty working directory and TFDS data directory. Removes what the test registers or imports."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    before = get_registered_names()
    yield
    monkeypatch.undo()
    use_tfds_data_dir(None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
    if seqio := sys.modules.get("seqio"):
        seqio.utils.LazyTfdsLoader._MEMOIZED_BUILDERS.clear()
        for name in get_registered_names() - before:
            if get_builtin_tasks().get(name) not in sys.modules:
                seqio.TaskRegistry.remove(name)
                seqio.MixtureRegistry.remove(name)


def read_all(name):
    """Returns each split's conversations."""
    (source,) = open_sources(name)
    return {split: list(source.read(split)) for split in source.splits}


def write_chats(path, count, prefix="c"):
    rows = [
        {"id": f"{prefix}{n}", "dialogue": f"Ana: I am late {n}\nBo: ok", "summary": f"late {n}"} for n in range(count)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def tfds_builder(name, features, splits):
    """An ordinary TFDS builder of the given rows. Unless its class is registered, only its files can be found."""
    from forumsum.data.seqio.frameworks import tfds

    class Rows(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    Rows.name = name
    return Rows


def build_tfds(name, features, splits, data_dir="tfds", **options):
    tfds_builder(name, features, splits)(data_dir=data_dir).download_and_prepare(**options)
