"""Aliases for speaker names that a vocabulary cannot encode. Without them all such names would be the unknown token."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping

from forumsum.tokenization.tokenizer import Tokenizer

_ALIAS_PATTERN = re.compile(r"speaker ?(\d+)", re.IGNORECASE)
_MAX_CACHE_SIZE = 200_000


class SpeakerNameChecker:
    """Finds the names that change when a tokenizer encodes and decodes them."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._is_encodable: dict[str, bool] = {}

    def find_unencodable(self, speakers: Iterable[str]) -> list[str]:
        """Returns those names in order of first appearance, with their whitespace normalized."""
        if len(self._is_encodable) > _MAX_CACHE_SIZE:
            self._is_encodable.clear()
        names = []
        for speaker in dict.fromkeys(speakers):
            name = " ".join(speaker.split())
            if name not in self._is_encodable:
                (ids,) = self._tokenizer.encode([name])
                self._is_encodable[name] = self._tokenizer.decode(ids) == name
            if not self._is_encodable[name]:
                names.append(name)
        return names


def choose_aliases(names: Iterable[str], text: str) -> dict[str, str]:
    """Returns an alias such as "Speaker1" for each name, avoiding any that `text` already contains."""
    used_numbers = set(_ALIAS_PATTERN.findall(unicodedata.normalize("NFKC", text)))  # The tokenizer normalizes too.
    aliases = (f"Speaker{number}" for number in itertools.count(1) if str(number) not in used_numbers)
    return dict(zip(names, aliases, strict=False))


def _needs_word_boundary(character: str) -> bool:
    """Scripts with wide characters put no space between words."""
    return character.isalnum() and unicodedata.east_asian_width(character) not in "WF"


def _build_name_pattern(name: str) -> str:
    before = r"(?<!\w)" if _needs_word_boundary(name[0]) else ""
    after = r"(?!\w)" if _needs_word_boundary(name[-1]) else ""
    return before + re.escape(name) + after


def apply_aliases(text: str, aliases: Mapping[str, str]) -> str:
    """Replaces each name in `text` with its alias, where the name is a whole word."""
    if not aliases:
        return text

    def replace_name(match: re.Match[str]) -> str:
        name, next_character = match.groups()
        # A digit directly after an alias would turn it into another alias.
        return aliases[name] + " " if next_character.isdigit() else aliases[name]

    names_pattern = "|".join(_build_name_pattern(name) for name in sorted(aliases, key=len, reverse=True))
    return re.sub(f"({names_pattern})(?=(.?))", replace_name, text)


def undo_aliases(text: str, aliases: Mapping[str, str]) -> str:
    """Replaces each alias in `text` with its name, whatever its case and with or without a space."""
    names = {alias: name for name, alias in aliases.items()}
    return _ALIAS_PATTERN.sub(lambda match: names.get(f"Speaker{match[1]}", match[0]), text)
