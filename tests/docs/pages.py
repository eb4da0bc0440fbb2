"""Extracts code from the manual's pages, and parses commands without running them."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

from forumsum.cli.main import parse_arguments

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


def parse_markdown(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def get_inline_tokens(page):
    return [child for token in parse_markdown(page) for child in token.children or ()]


def get_code_spans(page):
    return [token.content for token in get_inline_tokens(page) if token.type == "code_inline"]


def get_code_blocks(page):
    """Returns the language and the text of each fenced code block."""
    return [(token.info, token.content) for token in parse_markdown(page) if token.type == "fence"]


def find_commands(text):
    """Returns the arguments of each `forumsum` command, up to a pipe or redirection. A launcher counts as `train`."""
    text = text.replace("\\\n", "")
    text = text.replace("scripts/launch_gpu.sh", "forumsum train --require-accelerator")
    lines = re.findall(r"(?:^|[|&] )\s*(?:\S*/)?forumsum ((?:(?! [|<>&]).)*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def get_block_filename(text):
    """Returns NAME for a code block whose first line is `# NAME`, a .gin or .py file, and otherwise None."""
    match = re.match(r"# (\w+\.(?:gin|py))\n", text)
    return match[1] if match else None


def write_named_blocks(page):
    """Writes the page's named code blocks to the working directory. Blocks with the same name are concatenated."""
    files = {}
    for _, text in get_code_blocks(page):
        filename = get_block_filename(text)
        if filename:
            files.setdefault(filename, []).append(text)
    for filename, texts in files.items():
        Path(filename).write_text("\n\n".join(texts))


def parse_command(arguments):
    """Parses the arguments with the real parser, including gin files and bindings."""
    from forumsum.cli.gin_flags import read_settings
    from forumsum.studies.grid import Study

    args = parse_arguments([re.sub(r"\$\w+", "0", argument) for argument in arguments])
    if hasattr(args, "gin_file"):
        read_settings(args, {}, extra_classes=[Study])
