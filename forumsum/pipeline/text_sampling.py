"""A bounded sample of a corpus's text, to train a vocabulary on."""

from forumsum.conversations.views import lines_of
from forumsum.data.source import Partition, Source
from forumsum.pipeline.dataset import Dataset


def sample_texts(data: Dataset, characters: int) -> list[str]:
    """Returns transcripts of the train split, with at most about `characters` characters in total.

    The tasks divide that budget by their rates, and a task's partitions divide it evenly. Each partition contributes
    its first rows, and passes its unused budget on to the later ones.
    """
    split = data.select_split(None, "train")
    sources = [source for source in data.get_sources(split) if source.rate]
    total_rate = sum(source.rate for source in sources)
    texts = []
    for source in sources:
        remaining = round(characters * source.rate / total_rate)
        partitions = source.get_partitions(split)
        for number, partition in enumerate(partitions):
            budget = remaining // (len(partitions) - number)
            sampled = _sample_partition(source, partition, budget)
            remaining -= sum(map(len, sampled))
            texts += sampled
    return texts


def _sample_partition(source: Source, partition: Partition, budget: int) -> list[str]:
    texts: list[str] = []
    if not budget:
        return texts
    for conversation in partition():
        text = "\n".join(lines_of(conversation, source.view, source.narrator))[:budget]
        texts.append(text)
        budget -= len(text)
        if not budget:
            break
    return texts
