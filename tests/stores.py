"""Token stores of made-up examples."""

from etils import epath

from forumsum.conversations.types import Conversation, Turn
from forumsum.pipeline.splits import Selection
from forumsum.pipeline.store_format import StorePart
from forumsum.pipeline.token_store import StoreReader, write_shards
from forumsum.tokenization.preprocessor import Example, Text


def example(number, text=None, thread=""):
    conversation = Conversation(str(number), (Turn("Ana", text or f"item {number}"),), ("Done.",), thread=thread)
    return Example(conversation, [number] * (1 + number % 7), [1] * (1 + number % 3))


def stored(directory, examples, task="task", rate=1.0):
    directory = epath.Path(directory)
    part = StorePart(task, "", rate, Text(), *write_shards(directory, task, examples))
    return Selection.from_labelled_rows(StoreReader(directory, part))
