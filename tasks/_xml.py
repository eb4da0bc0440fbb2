"""Parses a data set's XML as untrusted input."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from forumsum.errors import UserError


def parse_xml(path: Path, content: bytes | str | None = None) -> Element:
    """Returns the root of an XML file, or of `content` if given. Rejects entities, which can expand without limit."""
    try:
        return ElementTree.fromstring(path.read_bytes() if content is None else content)
    except (ElementTree.ParseError, LookupError) as error:
        raise UserError(f"{path.name} is not well-formed XML: {error}.") from error
    except DefusedXmlException as error:
        raise UserError(f"{path.name} declares XML entities, which are not expanded. Remove them.") from error
