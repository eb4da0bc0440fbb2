"""The words of a text in any script. For the Latin alphabet they are the tokens of `rouge-score`."""

import unicodedata

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts without spaces, in which a word can be found only by its characters."""

_LOWER_OR_SPACE = bytes(ord(c.lower()) if c.isascii() and c.isalnum() else ord(" ") for c in map(chr, range(256)))

# Letters of the Common script are symbols in practice (the emoji ℹ, the apostrophe ʼ), except Japanese's long vowel.
_OTHER_LETTER = r"[[[\p{L}\p{Nl}\p{Nd}]--\p{Latin}--\p{Common}]ー]"
_MARK = r"[[\p{Mn}\p{Mc}]--\p{Variation_Selector}]"
_BY_CHARACTER = rf"[{UNSPACED}\p{{Hangul}}ー]"
_SPACED = rf"[{_OTHER_LETTER}--{_BY_CHARACTER}]"
_WORD = regex.compile(rf"[a-z0-9]+|{_SPACED}[{_SPACED}{_MARK}]*|{_OTHER_LETTER}{_MARK}*", regex.V1)


def split_words(text: str) -> list[str]:
    """Lower-case runs of letters and digits; punctuation, symbols and emoji only separate them.

    In Chinese, Japanese, Korean, Thai, Lao, Khmer and Burmese each character, with its marks, is a word. An accented
    Latin letter separates words, as in `rouge-score`: keeping it would move published figures for English.
    """
    if text.isascii():
        return text.encode().translate(_LOWER_OR_SPACE).decode().split()
    return _WORD.findall(unicodedata.normalize("NFC", text).lower())
