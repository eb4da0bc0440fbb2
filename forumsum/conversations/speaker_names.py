"""Tells a speaker's name from prose and from the label of a field."""

import re

MAX_NAME_LENGTH = 60
_MAX_NAME_WORDS = 6

NEVER_A_NAME = re.compile(r"^(?:[>•{]|[-*+#]\s|\d+[.)]\s|<\w+$)|[?!;=，。！？；]|^[\"“][^\"”]*$|\([^)]*$")
_PROSE_WORDS = re.compile(
    r"(?i)\b(?:i|we|you|it|is|are|was|were|this|that|these|here|there|for|to|as|at|see|said|says|wrote|please|and)\b"
    r"|(?-i:\b(?:the|my|our|your|one|like)\b|^(?:The|My|Our|Your|One) [a-z])"
)
_FIELD_WORDS = """
    ps pps p.s p.p.s nb n.b note edit update eta fyi btw tldr tl;dr todo reminder important tip hint example e.g i.e
    subject re fw fwd from to cc bcc sent date time title attachment agenda topic location address phone tel fax email
    e-mail mail web website url link source reference ref summary description detail context background step reason
    problem issue solution workaround fix cause result output input expected actual usage option conclusion
    error err warning warn info debug fatal exception traceback status message log call code command check
    version package platform os build file path line id type name value size default license depends import
    betreff datum gesendet emne sendt objet asunto
    maintainer copyright mobile skype price cost total deadline priority when where what why how
    music applause laughter laugh inaudible crosstalk silence noise
"""
_FIELD_LABELS = frozenset(_FIELD_WORDS.split())
_FIELD_SUFFIX = re.compile(r"[\s#\d.*]+$")
_CODE = re.compile(r"""[/\\%{}"$+*]|^[-.'\[(]\W*(?!deleted)|^#(?!\w+#)|\w \W*'""")
_EXCEPTION_NAME = re.compile(r"[\w.]+(?:Error|Exception|Warning)")


def looks_like_name(name: str) -> bool:
    words = name.split()
    if len(words) == 1:
        return any(character.isalnum() for character in name) or not name.isascii()
    if not 1 < len(words) <= _MAX_NAME_WORDS:
        return False
    if not any(word[0].islower() for word in words):
        return True
    return not _PROSE_WORDS.search(name) and (len(words) == 2 or not words[-1][0].islower())


def is_field_label(name: str) -> bool:
    """Whether `name` is a label such as "Note", "Step 2" or "Warning message", which people type inside a message."""
    words = _FIELD_SUFFIX.sub("", name).split()
    if not words or _EXCEPTION_NAME.fullmatch(name):
        return bool(words)
    is_field = [word.lower() in _FIELD_LABELS or word.lower().removesuffix("s") in _FIELD_LABELS for word in words]
    # "Ann Price" and "Tom Link" are names, so a capitalized word beside a field word rules the label out.
    others = [word for word, matches in zip(words, is_field, strict=True) if not matches]
    return any(is_field) and all(word[0].islower() for word in others) and not (others and name.islower())


def is_full_name(name: str) -> bool:
    words = name.split()
    return len(words) > 1 and words[0][0].isupper() and words[-1][0].isupper()


def is_fragment(name: str) -> bool:
    """Whether `name` has the punctuation of code or the capitalization of a sentence, as in "Running under"."""
    words = name.split()
    return bool(_CODE.search(name)) or (len(words) > 1 and words[0][0].isupper() and words[-1].islower())
