"""Checks that the links, commands, flags, settings, files and functions in the manual exist."""

import dataclasses
import functools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from commands import get_error_message, run_successfully
from docs.pages import (
    PAGES,
    ROOT,
    find_commands,
    get_code_blocks,
    get_code_spans,
    get_inline_tokens,
    parse_command,
    parse_markdown,
    write_named_blocks,
)
from seqio_sandbox import sandbox  # noqa: F401

import forumsum
from forumsum.cli.main import COMMANDS


@functools.cache
def get_anchors(page):
    """Returns the anchors that GitHub generates for the page's headings."""
    tokens = parse_markdown(page)
    anchors = set()
    counts = {}
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", tokens[index + 1].content.lower()).replace(" ", "-")
            count = counts.get(slug, 0)
            anchors.add(f"{slug}-{count}" if count else slug)
            counts[slug] = count + 1
    return anchors


def get_relative_links(page):
    """Returns the target path and the anchor of each link or image within the repository."""
    links = []
    for token in get_inline_tokens(page):
        target = token.attrs.get("href") or token.attrs.get("src")
        url = urlsplit(unquote(target or ""))
        if target and not url.scheme:
            path = (ROOT / page).parent / (url.path or Path(page).name)
            links.append((path.resolve(), url.fragment))
    return links


@functools.cache
def get_help_texts(*command):
    """Returns the `--help` output of a command and of all its subcommands, by their argument tuples."""
    text = run_successfully(*command, "--help").out
    help_texts = {command: text}
    listing = re.search(r"^  [A-Z]+\n((?:    .*\n)+)", text.partition("\noptions:")[2], re.MULTILINE)
    if listing:
        for name in re.findall(r"^    (\w+)", listing[1], re.MULTILINE):
            help_texts |= get_help_texts(*command, name)
    return help_texts


def find_flags(text):
    return set(re.findall(r"(?<![\w=-])--(?!gin\.)[\w-]+", text))


def get_command_flags(command):
    usage = get_help_texts()[command].partition("\n\n")[0]
    return find_flags(usage) | {"--help"}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in get_relative_links(page):
        assert path.exists(), path
        assert not anchor or anchor in get_anchors(path), f"{path}#{anchor}"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_code_block_commands_parse(page):
    Path("my_tasks.py").touch()
    write_named_blocks(page)
    for language, text in get_code_blocks(page):
        if language != "python":
            for arguments in find_commands(text):
                parse_command(arguments)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_inline_commands_and_flags_exist(page):
    groups = {command[0] for command in get_help_texts() if len(command) > 1}
    for span in get_code_spans(page):
        match = re.match(r"forumsum((?: [a-z]+){1,2})\b", span)
        if match:
            words = tuple(match[1].split())
            command = words if words[0] in groups else words[:1]
            assert command in get_help_texts(), span
            assert find_flags(span) <= get_command_flags(command), span


@pytest.mark.slow
def test_inline_config_fields_exist():
    config_classes = "Job|Training|Validation|Decoding|Text|Sharding|Objective|Architecture"
    for page in PAGES:
        for span in get_code_spans(page):
            for class_name, field_name in re.findall(rf"(?<![\w/])({config_classes})\.(\w+)", span):
                field_names = {field.name for field in dataclasses.fields(getattr(forumsum, class_name))}
                assert field_name in field_names, f"{page}: {span}"


@pytest.mark.slow
def test_gin_file_header_commands_parse():
    texts = [path.read_text() for path in (ROOT / "t5x_configs").rglob("*.gin")]
    commands = [arguments for text in texts for arguments in find_commands(re.sub(r"(?m)^#", "", text))]
    assert len(commands) > len(texts)
    for arguments in commands:
        parse_command(arguments)


@pytest.mark.slow
def test_help_examples_parse():
    expected_commands = {(name,) for name in COMMANDS} | {("collect", "filter"), ("compare", "add")}
    assert expected_commands <= set(get_help_texts())
    for command, text in get_help_texts().items():
        examples = find_commands(text)
        assert any(tuple(arguments[: len(command)]) == command for arguments in examples), command
        for arguments in examples:
            parse_command(arguments)


def test_python_api_lists_public_names():
    documented = {name for span in get_code_spans("docs/python-api.md") for name in re.findall(r"\w+", span)}
    assert set(forumsum.__all__) <= documented


def test_architecture_paths_and_symbols_exist():
    references = [span.partition(":") for span in get_code_spans("docs/architecture.md") if "/" in span]
    for path, _, symbol in references:
        matches = [root / path for root in (ROOT / "forumsum", ROOT) if (root / path).exists()]
        assert matches, path
        if symbol:
            assert re.search(rf"^(?:def |class )?{symbol}\b", matches[0].read_text(), re.MULTILINE), symbol
    packages = {f"{path.parent.name}/" for path in (ROOT / "forumsum").glob("*/__init__.py")}
    assert packages <= {path for path, _, _ in references}


@pytest.mark.slow
def test_t5x_gin_file_error_names_guide():
    write_named_blocks("docs/from-t5x.md")
    assert "docs/from-t5x.md" in get_error_message("train", "--gin_file=t5x_run.gin")
