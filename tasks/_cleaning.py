"""Cleans the text and the senders' names of data sets that were scraped from the web."""

import html
import re


def unescape(text: str) -> str:
    """Decodes only entities that end in a semicolon: `html.unescape` alone would also change "?a=1&copy=2"."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def parse_sender_name(sender: str) -> str:
    """Returns the name as a summary would use it: "Fox, Barb (Exchange) <bfox@example.com>" is Barb Fox."""
    sender = unescape(sender)
    name = " ".join(re.sub(r"<.*?>|\(.*?\)|\"", " ", sender).split()) or sender.strip(' <>()"')
    if re.fullmatch(r"\S+@\S+", name):
        return name.partition("@")[0]
    inverted = re.fullmatch(r"([^\s,]+), ?([^,]+)", name)
    if inverted:
        return f"{inverted[2]} {inverted[1]}"
    return name or "Unknown"
