"""Data augmentation: renames an example's speakers in each later epoch, so that the model must copy names."""

import collections
import random
import re

import msgspec

from forumsum.conversations.types import Conversation, Turn
from forumsum.pipeline.splits import Selection
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Example

_SAMPLED_EXAMPLES = 1000
# A speaker in a larger fraction of the threads is a role, such as Agent, whose name carries information.
_MAX_THREAD_FRACTION = 0.1
_WORD = re.compile(r"\w+")


class SpeakerNameAugmentation:
    """Replaces speakers' names with other names from the same data, in the conversation and in its summaries."""

    def __init__(self, preprocessor: ConversationPreprocessor, selection: Selection) -> None:
        conversations = [example.conversation for example in selection.sample(_SAMPLED_EXAMPLES, 0)]
        threads = {each.thread or each.id: {turn.speaker for turn in each.turns} for each in conversations}
        thread_counts = collections.Counter(speaker for speakers in threads.values() for speaker in speakers)
        max_thread_count = max(_MAX_THREAD_FRACTION * len(threads), 1)
        self._roles = {speaker for speaker, count in thread_counts.items() if count > max_thread_count}
        self._names = sorted(filter(_is_simple_name, thread_counts.keys() - self._roles))
        self._preprocessor = preprocessor
        self._max_input_length = selection.index["inputs"].max()
        self._max_target_length = selection.index["targets"].max()

    def __call__(self, example: Example, seed: int, epoch: int, row: int) -> Example:
        """The first epoch keeps the names, and so does an example that would exceed the data's maximum lengths."""
        if epoch == 0:
            return example
        conversation = example.conversation
        texts = [text for turn in conversation.turns for text in (turn.speaker, turn.text)]
        words = set(_WORD.findall(" ".join([*texts, *conversation.summaries])))
        used_names = {word.title() for word in words}
        # Beside a replaced "Will", the words "will" and "WILL" could be a verb or the speaker.
        ambiguous_names = {word.title() for word in words if not word.istitle()}
        speakers = {turn.speaker for turn in conversation.turns}
        old_names = sorted(filter(_is_simple_name, speakers - self._roles - ambiguous_names))
        unused_names = [name for name in self._names if name not in used_names]
        if not 0 < len(old_names) <= len(unused_names):
            return example
        new_names = random.Random(f"{seed} {epoch} {row}").sample(unused_names, len(old_names))
        renamed = _replace_names(conversation, dict(zip(old_names, new_names, strict=True)))
        (augmented,) = self._preprocessor.encode([renamed])
        if len(augmented.inputs) > self._max_input_length or len(augmented.targets) > self._max_target_length:
            return example
        return augmented


def _is_simple_name(speaker: str) -> bool:
    """A summary shortens other kinds of name in ways that a replacement would miss."""
    return len(speaker) > 2 and speaker.isalpha() and speaker.istitle()


def _replace_names(conversation: Conversation, replacements: dict[str, str]) -> Conversation:
    def replace_words(text: str) -> str:
        return _WORD.sub(lambda match: replacements.get(match[0], match[0]), text)

    return msgspec.structs.replace(
        conversation,
        turns=tuple(Turn(replace_words(turn.speaker), replace_words(turn.text)) for turn in conversation.turns),
        summaries=tuple(map(replace_words, conversation.summaries)),
        narration=tuple(map(replace_words, conversation.narration)),
    )
