"""Finds the signatures, list footers and legal notices of a mail. Each rule matches its own lines and no others."""

import itertools
import re

_MAX_SIGNATURE_LINES = 20
_MAX_FOOTER_LINES = 6
_MAX_LINE_LENGTH = 3000

_WORD = re.compile(r"\w+")
_RULE = re.compile(r"\s*[_-]{20,}$")
_CLIENT_NOTE = re.compile(
    r"\s*(?:\[\[alternative HTML version deleted\]\]|Get Outlook for \w+(?: ?<\S+>)?"
    r"|Sent from my (?i:i?phone|ipad|mobile|android|samsung|galaxy|blackberry|smartphone)(?: [A-Z\d]\w*| device)*\.?)$"
)
_NEXT_PART = re.compile(r"\s*-+ next part -+$")
_SCRUBBED = re.compile(r".* was scrubbed\.\.\.$|(?:Name|Type|Size|Desc|URL|Url) ?: ")
_LIST_FOOTER = re.compile(r"\s*(?:\S+(?: at \S+)? mailing list(?: --.*)?$|To unsubscribe\b)", re.IGNORECASE)
_NOTICE_START = re.compile(
    r"\W*(?:confidentiality|disclaimer|(?:legal |important )?notice|this (?:e-?mail|message|communication)"
    r"|the (?:information|contents?) )",
    re.IGNORECASE,
)
_LEGAL_FORMULA = re.compile(
    r"(intended (?:recipient|solely|only)|sole use)|(received (?:\w+\W+){1,3}(?:in error|by mistake))"
    r"|((?:notify|contact|inform) the sender)|((?:is|strictly) prohibited)"
    r"|(privileged (?:and|or|information)|(?:and|or|legally) privileged)",
    re.IGNORECASE,
)
_LEGAL_TERM = re.compile(
    r"confidential|privileged|recipient|addressee|sender|prohibited|unauthori[sz]ed|in error|delete|destroy|liability"
    r"|virus|disclos|this (?:e-?mail|message|communication)|disclaimer|notice|^\W*thank you\W*$",
    re.IGNORECASE,
)
_CLOSING = re.compile(
    r"\W*(?:(?:with |all the |many )?(?:best|kind|warm|very best)? ?(?:regards|wishes|thanks|best)(?: again)?"
    r"|thank you|thanks in advance|cheers|(?:yours )?sincerely|yours(?: truly)?|hth|(?:\w+ ){0,2}gr(?:ü|ue)(?:ß|ss)en?"
    r"|gruß|cordialement|saludos)\W*$",
    re.IGNORECASE,
)
_CONTACT = re.compile(r"\S*(?:@|://|www\.)\S*|\S+ at \S+\.\w+|\+?\(?\d[\d ()./-]{6,}")
_POSTSCRIPT = re.compile(r"\s*P\.? ?S\b", re.IGNORECASE)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")
_PARTICLES = frozenset(["of", "and", "for", "at", "the", "in", "de", "van", "von", "der", "für", "und"])


def find_boilerplate(lines: list[str], paragraphs: list[list[int]], speaker: str) -> dict[int, str]:
    """The kind of each boilerplate line, by its index. `paragraphs` has the indices of the unquoted lines."""
    kinds: dict[int, str] = {}
    for paragraph in paragraphs:
        texts = [lines[index][:_MAX_LINE_LENGTH] for index in paragraph]
        kinds.update({paragraph[offset]: "footer lines" for offset in _find_footers(texts)})
        kinds.update(dict.fromkeys(paragraph[_find_legal_notice(texts)], "legal notice lines"))
    for find_signature in (_find_delimited_signature, _find_sign_off):
        remaining = [index for paragraph in paragraphs for index in paragraph if index not in kinds]
        tail = remaining[-_MAX_SIGNATURE_LINES - 1 :]
        texts = [lines[index][:_MAX_LINE_LENGTH] for index in tail]
        kinds.update(dict.fromkeys(tail[find_signature(texts, speaker)], "signature lines"))
    return kinds


def _find_footers(lines: list[str]) -> set[int]:
    """The lines of a paragraph that a mail client or a list server appended."""
    found: set[int] = set()
    for index, line in enumerate(lines):
        is_scrubbed = index - 1 in found and _SCRUBBED.match(line) and _NEXT_PART.match(lines[min(found)])
        if is_scrubbed or _CLIENT_NOTE.match(line) or _NEXT_PART.match(line):
            found.add(index)
        elif _RULE.match(line):
            found.add(index)
            if 1 < len(lines) - index <= _MAX_FOOTER_LINES and _LIST_FOOTER.match(lines[index + 1]):
                found.add(index + 1)
                links = (later for later in range(index + 2, len(lines)) if _CONTACT.search(lines[later]))
                found.update(range(index + 2, max(links, default=0) + 1))
    return found


def _find_legal_notice(lines: list[str]) -> slice:
    """Lines that end a paragraph, with two legal formulas in all and a legal term in every sentence."""
    starts = (index for index, line in enumerate(lines) if _NOTICE_START.match(line))
    for start in itertools.islice(starts, 5):
        text = " ".join(" ".join(lines[start:]).split())
        formulas = {match.lastindex for match in _LEGAL_FORMULA.finditer(text)}
        if len(formulas) > 1 and all(map(_LEGAL_TERM.search, re.split(r"(?<=[.!?]) (?=[A-Z])", text))):
            return slice(start, None)
    return slice(0)


def _find_delimited_signature(lines: list[str], speaker: str) -> slice:
    """From the "-- " of RFC 3676 to a postscript or the end. People also type "--" as a rule inside their text."""
    for start in reversed(range(len(lines))):
        if lines[start].rstrip() == "--":
            following = list(itertools.takewhile(lambda line: not _POSTSCRIPT.match(line), lines[start + 1 :]))
            is_signed = all(_is_name(line, speaker) for line in following[:1])
            if lines[start] == "-- " or (is_signed and all(map(_is_signature_line, following[1:]))):
                return slice(start, start + 1 + len(following))
    return slice(0)


def _find_sign_off(lines: list[str], speaker: str) -> slice:
    """A closing, the sender's name and contact lines; or the name alone as the last line, after a full sentence."""
    for index in range(1, len(lines)):
        if not _is_name(lines[index], speaker):
            continue
        if index > 1 and _CLOSING.match(lines[index - 1]) and all(map(_is_signature_line, lines[index + 1 :])):
            return slice(index - 1, None)
        if index == len(lines) - 1 and lines[index - 1].endswith((".", "!")):
            return slice(index, None)
    return slice(0)


def _is_name(line: str, speaker: str) -> bool:
    words = _WORD.findall(line.lower())
    return any(len(word) > 1 for word in words) and set(words) <= set(_WORD.findall(speaker.lower()))


def _is_signature_line(line: str) -> bool:
    """Whether a line is a title, an organization or contact details, and no sentence, heading or list item."""
    if _LIST_ITEM.match(line) or _POSTSCRIPT.match(line) or line.endswith((":", "?", "!")):
        return False
    rest, contact_count = _CONTACT.subn("", line)
    words = [word for word in _WORD.findall(rest) if word not in _PARTICLES]
    if contact_count and len(words) <= 1:
        return True
    has_field_value = ":" in rest and not contact_count
    return not has_field_value and all(word[0].isupper() or word[0].isdigit() for word in words)
