"""What stands around the body of each post: its author's name and its number."""

import collections
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from forumsum.sources.pages.outline import LIKELY_NAME, Box

_POST_NUMBER = re.compile(
    r"(?:^|^p|^c|^m|pid|post|msg|message|content|comment|reply|answer|entry)[-_]?(?:id)?[-_]?(\d{1,15})(?!\w)", re.I
)
_NUMBERED_BY = ("id", "name", "data-node-id", "data-post-id", "data-content")
_LEAD_IN = re.compile(r"^(?:(?:posted |written )?by|von|par|por):? |^@", re.IGNORECASE)
_BUTTON = re.compile(r"(?:^|[ _-])(?:btn|button)(?:[ _-]|$)")
_DOUBLED = re.compile(r"^(.+?)(?: [-–—|·] )\1$")
_LONGEST_LEAD = 60


class Frame(NamedTuple):
    """A post's part of the page.

    Attributes:
        record: The largest element that holds this body and no other.
        lead: Where the elements before the record start, since a table may give the author a row of their own.
    """

    body: Box
    record: Box
    lead: int


def frames_of(bodies: Sequence[Box]) -> list[Frame]:
    """The bodies are in document order, and none holds another."""
    frames: list[Frame] = []
    for index, body in enumerate(bodies):
        others = [*bodies[max(index - 1, 0) : index], *bodies[index + 1 : index + 2]]
        record = body
        while record.parent and not any(map(record.parent.holds, others)):
            record = record.parent
        earliest = frames[-1].record.end if frames else record.parent.start if record.parent else 0
        frames.append(Frame(body, record, max(earliest, record.start - _LONGEST_LEAD)))
    return frames


def speakers_of(frames: Sequence[Frame], boxes: list[Box], declared: Collection[int] = ()) -> list[Box | None]:
    """The element with each author's name. `declared` holds the `mem_id` of those that the engine uses for one."""
    found = [
        [
            (box, box.text)
            for box in boxes[frame.lead : frame.record.end]
            if box.node.mem_id in declared or box.person >= (LIKELY_NAME if frame.body.holds(box) else 1)
        ]
        for frame in frames
    ]
    posts_with = collections.Counter(text for candidates in found for text in {text for _, text in candidates})

    def merit(box: Box, text: str, frame: Frame) -> tuple[float, int]:
        if box.node.mem_id in declared and not frame.body.holds(box):
            return 10 + frame.record.holds(box), -abs(box.start - frame.body.start)
        like_a_label = 2 < len(frames) == posts_with[text]
        # Names in and after the text may be of those whom it quotes, or who liked it.
        late = box.start > frame.body.start + 5 or (box.start > frame.body.start and not frame.body.holds(box))
        outside = not frame.record.holds(box)
        return box.person - 1.5 * like_a_label - 1.7 * late - 1.2 * outside, -box.start

    merits = (
        {box: merit(box, text, frame) for box, text in candidates if text}
        for frame, candidates in zip(frames, found, strict=True)
    )
    chosen = [max(rated, key=rated.__getitem__, default=None) for rated in merits]
    # Where the author's account is gone, the best candidate is a label that most other posts have beside their author.
    chosen_counts = collections.Counter(box.text for box in chosen if box)

    def is_label(box: Box) -> bool:
        if box.person >= LIKELY_NAME or box.node.mem_id in declared:
            return False
        return bool(_BUTTON.search(box.names)) or 2 * (posts_with[box.text] - chosen_counts[box.text]) >= len(frames)

    return [None if box is None or is_label(box) else box for box in chosen]


def name_of(frame: Frame, speaker: Box | None) -> str:
    for box in _up_to_the_record(frame):
        if name := box.node.attributes.get("data-author"):
            return " ".join(name.split())
    name = _find_microdata_author(frame.body.node) or (speaker.text if speaker else "")
    return _DOUBLED.sub(r"\1", _LEAD_IN.sub("", name))  # One copy is hidden by a style sheet.


def _find_microdata_author(body: LexborNode) -> str:
    """The name of the author of the schema.org item whose text `body` is. An item's replies have their own authors."""
    item = _find_item(body) if body.attributes.get("itemprop") == "text" else None
    for author in item.css("[itemprop=author]") if item else ():
        if _find_item(author) == item:
            node = author.css_first("[itemprop=name]") or author.css_first("a") or author
            return " ".join((node.attributes.get("content") or node.text()).split())
    return ""


def _find_item(node: LexborNode) -> LexborNode | None:
    ancestor = node.parent
    while ancestor is not None and ancestor.is_element_node and "itemscope" not in ancestor.attributes:
        ancestor = ancestor.parent
    return ancestor if ancestor is not None and ancestor.is_element_node else None


def number_of(frame: Frame, boxes: list[Box]) -> int | None:
    """The number that the site's anchors give the post."""
    for box in _up_to_the_record(frame) + boxes[frame.lead : frame.body.start][::-1]:
        attributes = box.node.attributes
        for name in _NUMBERED_BY:
            if found := _POST_NUMBER.search(attributes.get(name) or ""):
                return int(found[1])
    return None


def _up_to_the_record(frame: Frame) -> list[Box]:
    return [box for box in frame.body.lineage() if box.start >= frame.record.start]
