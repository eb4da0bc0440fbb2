"""`ConversationBuilder`: the base class of the TFDS builders in tasks/, and of a user's own."""

import abc
import contextlib
import functools
import hashlib
import io
import json
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from forumsum.conversations.types import Conversation, Turn
from forumsum.data.seqio.environment import get_tfds_data_dir
from forumsum.data.seqio.frameworks import tf, tfds
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions
from forumsum.storage import archives
from forumsum.storage.atomic import write_atomic
from forumsum.storage.cleanup import create_temporary_directory
from forumsum.storage.permissions import inherit_input_permissions, register_input

Splits = Mapping[str, Iterable[Conversation]]
_UNPREPARED = "unprepared"


class ConversationBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS data set of conversations. A subclass sets `name` and writes `read`.

    TFDS reuses whatever it once prepared under a name. So each state of the source gets a config of its own, named by
    the hash of what `read` made of it, and the default config is the one that was prepared last.

    Attributes:
        name: Begins with "forumsum_" in tasks/, so that it shadows none of TFDS's data sets.
        SPLITS: The split names to list before the data is prepared.
        FILES: A pattern that some file of the unpacked source matches. None if a single file is a valid source.
        URL: The download URL of the archive, if there is one.
        SHA256: The hash of that archive.
        HOW_TO_GET: A sentence on how to obtain the data, if there is no URL.
        TAKES_OPTIONS: Whether `read` uses column names and files to join. If not, giving any is an error.
    """

    VERSION = tfds.core.Version("1.0.0")
    SPLITS: ClassVar[tuple[str, ...]] = ("train", "validation", "test")
    FILES: ClassVar[str | None] = None
    URL: ClassVar[str] = ""
    SHA256: ClassVar[str] = ""
    HOW_TO_GET: ClassVar[str] = ""
    TAKES_OPTIONS: ClassVar[bool] = False

    def __init__(self, *, data_dir: Any = None, config: Any = None, **kwargs: Any) -> None:
        data_dir = data_dir or get_tfds_data_dir()
        self._spools: dict[str, Path] = {}
        super().__init__(data_dir=data_dir, config=config or self._read_default_config(data_dir), **kwargs)

    @abc.abstractmethod
    def read(self, source: Path, options: ReadOptions) -> Splits:
        """Returns each split's conversations, in order. If the source is an archive, `source` is the unpacked copy."""

    @classmethod
    def prepare(cls, source: str | None = None, options: ReadOptions | None = None) -> "ConversationBuilder":
        """Builds the data set from a local copy, or else from `URL`, and makes it the one that later commands use.

        Raises:
            UserError: If the source is missing, has the wrong layout or has no conversations.
        """
        options = options or ReadOptions()
        if options != ReadOptions() and not cls.TAKES_OPTIONS:
            raise UserError("This data set has a fixed layout. Prepare it without the flags for reading files.")
        with inherit_input_permissions(), create_temporary_directory() as temp_dir:
            for path in filter(None, (source, options.summaries, options.narrations)):
                register_input(path)
            splits = cls().read(cls._unpack_source(source, temp_dir), options)
            key, spools = _spool_splits(splits, temp_dir)
            if not spools:
                raise UserError(f"Found no conversations in {source or cls.URL}.")
            builder = cls(config=key)
            builder._spools = spools
            if not builder.is_prepared():  # TFDS would take the remains of a deleted build for a complete one.
                builder.data_path.rmtree(missing_ok=True)
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                builder.download_and_prepare(download_dir=temp_dir)
        config_path = cls._get_default_config_path(get_tfds_data_dir())
        config_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(config_path, json.dumps({"default_config_name": key}).encode())
        return cls()

    def read_split(self, split: str) -> Iterator[Conversation]:
        """Streams a prepared split, in order. Parsing the records here is several times faster than `as_dataset`."""
        paths = [os.fspath(path) for path in self.info.splits[split].filepaths]
        register_input(self.data_dir)
        try:
            for records in tf.data.TFRecordDataset(paths).batch(1024).as_numpy_iterator():
                yield from map(_parse_record, records)
        except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
            raise UserError(f"The data in {self.data_dir} is damaged. Delete it and prepare it again.") from error
        except (tf.errors.PermissionDeniedError, tf.errors.UnauthenticatedError) as error:
            raise UserError(f"Cannot read {self.data_dir}. Check its permissions and your credentials.") from error

    @classmethod
    def get_builder_config(cls, name: str, version: Any = None) -> Any:
        return _get_config(name)

    @classmethod
    def _get_default_config_path(cls, data_dir: Any) -> Any:
        # TFDS's own record of the default config, so `tfds.load` follows it even where this class is not imported.
        return tfds.core.Path(data_dir).expanduser() / cls.name / ".config" / "metadata.json"

    @classmethod
    def _read_default_config(cls, data_dir: Any) -> str:
        config_path = cls._get_default_config_path(data_dir)
        return json.loads(config_path.read_text())["default_config_name"] if config_path.exists() else _UNPREPARED

    @classmethod
    def _unpack_source(cls, source: str | None, temp_dir: Path) -> Path:
        if source is None and not cls.URL:
            raise UserError(f"This data set cannot be downloaded; pass a copy with --from PATH. {cls.HOW_TO_GET}")
        path = archives.download_file(cls.URL, cls.SHA256, temp_dir) if source is None else Path(source).expanduser()
        if not path.exists():
            raise UserError(f"There is no file or directory {path}.")
        if cls.FILES and path.is_dir() and not archives.list_files(path, cls.FILES):
            contained_archives = list(filter(archives.is_archive, path.iterdir()))
            if len(contained_archives) == 1:
                path = contained_archives[0]
        if archives.is_archive(path):
            unpacked = temp_dir / "unpacked"
            unpacked.mkdir()
            archives.extract_archive(path, unpacked)
            path = _find_content_root(unpacked, allow_file=not cls.FILES)
        if cls.FILES and not (path.is_dir() and archives.list_files(path, cls.FILES)):
            raise UserError(
                f"{source} is not an archive or a directory that contains {cls.FILES}. {cls.HOW_TO_GET}".strip()
            )
        return path

    def _info(self) -> Any:
        def create_list_feature() -> Any:
            return tfds.features.Tensor(shape=(None,), dtype=np.str_)

        features = {
            "id": tfds.features.Text(),
            "turns": {"speaker": create_list_feature(), "text": create_list_feature()},
            "summaries": create_list_feature(),
            "site": tfds.features.Text(),
            "thread": tfds.features.Text(),
            "narration": create_list_feature(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, dict[str, Any]]]]:
        if not self._spools:
            raise UserError(f"{self.name} is not prepared. Run `forumsum prepare` for its task first.")
        return {split: self._generate_examples(spool) for split, spool in self._spools.items()}

    def _generate_examples(self, spool: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        decoder = msgspec.json.Decoder(Conversation)
        with spool.open("rb") as lines:
            yield from enumerate(_convert_to_features(decoder.decode(line)) for line in lines)


def split_by_thread(conversations: Iterable[Conversation], validation_share: float, seed: int = 0) -> Splits:
    """Assigns whole threads to train and validation, by their ids and independently of their order.

    Args:
        conversations: A conversation without a `thread` is its own thread.
        validation_share: The fraction of the threads that goes to validation.
        seed: Selects the assignment.
    """
    conversations = list(conversations)
    rng = random.Random(seed)
    threads = sorted({each.thread or each.id for each in conversations})
    threads.sort(key=lambda _: rng.random())  # Unlike shuffle() and sample(), random() is stable across versions.
    held_out = set(threads[: round(len(threads) * validation_share)])
    return {
        "train": [each for each in conversations if (each.thread or each.id) not in held_out],
        "validation": [each for each in conversations if (each.thread or each.id) in held_out],
    }


@functools.cache  # TFDS compares configs by identity.
def _get_config(name: str) -> Any:
    return tfds.core.BuilderConfig(name=name)


def _spool_splits(splits: Splits, directory: Path) -> tuple[str, dict[str, Path]]:
    """Reads the source once, into one temporary file per non-empty split. Returns its hash and those files."""
    digest = hashlib.sha256()
    spools = {}
    for number, (split, conversations) in enumerate(splits.items()):
        digest.update(f"{split}\n".encode())
        path = directory / f"{number}.spool"
        with path.open("wb") as file:
            for conversation in conversations:
                line = msgspec.json.encode(conversation) + b"\n"
                digest.update(line)
                file.write(line)
                spools[split] = path
    return digest.hexdigest()[:16], spools


def _find_content_root(path: Path, allow_file: bool) -> Path:
    """Descends through directories that have a single entry, as archives often do."""
    while path.is_dir():
        entries = [entry for entry in path.glob("[!.]*") if entry.name != "__MACOSX"]
        if len(entries) != 1 or (entries[0].is_file() and not allow_file):
            break
        path = entries[0]
    return path


def _convert_to_features(conversation: Conversation) -> dict[str, Any]:
    return {
        "id": conversation.id,
        "turns": {
            "speaker": _encode_texts(turn.speaker for turn in conversation.turns),
            "text": _encode_texts(turn.text for turn in conversation.turns),
        },
        "summaries": _encode_texts(conversation.summaries),
        "site": conversation.site,
        "thread": conversation.thread,
        "narration": _encode_texts(conversation.narration),
    }


def _encode_texts(texts: Iterable[str]) -> np.ndarray:
    return np.array([text.encode() for text in texts], dtype=object)


def _parse_record(record: bytes) -> Conversation:
    features = tf.train.Example.FromString(record).features.feature

    def get_texts(name: str) -> tuple[str, ...]:
        return tuple(map(bytes.decode, features[name].bytes_list.value))

    turns = tuple(map(Turn, get_texts("turns/speaker"), get_texts("turns/text")))
    return Conversation(
        id=get_texts("id")[0],
        turns=turns,
        summaries=get_texts("summaries"),
        site=get_texts("site")[0],
        thread=get_texts("thread")[0],
        narration=get_texts("narration"),
    )
