"""The patterns for contact details, artifacts and offensive words. All examples are model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forumsum.collect.artifacts import find_artifact
from forumsum.collect.contacts import mask_contacts
from forumsum.collect.word_list import WordList, read_entries

NUMBERS = """
+1 415 555 0132 | (415) 555-0132 | 415-555-0132 | 415.555.0132 | 1-800-555-0199 | +14155550132 | 415 555 0132
4155550132 | +1 (415) 555-0132 | +1.415.555.0132 | +44 20 7946 0958 | 020 7946 0958 | 07700 900123 | 07700900123
+44 (0)20 7946 0958 | (020) 7946 0958 | 0044 20 7946 0958 | +49 30 901820 | 030/90182012 | 0171 2345678
089 / 1234 5678 | +33 6 39 98 12 34 | 06 39 98 12 34 | 06.39.98.12.34 | 612 345 678 | +39 347 123 4567
+7 916 123-45-67 | 8 (916) 123-45-67 | +91 98765 43210 | 98765 43210 | 138 0013 8000 | 13800138000
090-1234-5678 | 03-1234-5678 | ０９０－１２３４－５６７８ | (11) 91234-5678 | +55 11 91234-5678 | 0491 570 156
(02) 5550 1234 | (+351) 912 345 678 | + 46 70 174 06 05 | 415‑555‑0132 | 555-123-4567 | +65 6123 4567
501-234-567 | 91 123 45 67 | 89215551234 | 1300 975 707 | 0 30 / 23 12 51 00 | 0 (212) 555 12 34
"""
ADDRESSES = """
ana@example.org | Ana.Lee+forum@mail.example.co.uk | o'neil@example.ie | josé@correo.es | иван@пример.рф
ana_7@example.museum | ana [at] example [dot] org | ana(at)example.org | ana at example dot org | ana AT example DOT org
ana.lee at example.org | ana at gmail.com | ana @ example.org | ana＠example.jp | 5551234567@example.net
ana.lee_at_example.se | ana@gmail .com | ana<at>example.cz
"""
HARMLESS = """
version 1.7.1 | 10.0.19041.1237 | Chrome 120.0.6099.109 | kernel 5.15.0-91-generic | 192.168.100.200 | 127.0.0.1:8080
on 2024-01-15 | 01/02/2024 | 01.02.2024 10:30 | 2019-2024 | 1546300800 | 2147483647 | 4294967295 | 3.14159265358
+0.70710678 | +1.23456789 | 1920x1080 | 256 512 1024 | 1,234,567,890 | 600 000 000 | $4155550132 | 0x00401000
ISBN 978-3-16-148410-0 | order 4155550132 | 48.8566, 2.3522 | https://example.org/status/4155550132 | 1 2 3 4 5 6 7 8
x = y +12345678.5 | `seed(4155550132)` | my phone runs 4.4.2.1234 | CVE-2021-44228 | 550e8400-e29b-41d4-a716-4466554400
git@example.org:ana/tool.git | icon@2x.png | lodash@4.17.21 | ana@box:~$ ls | `model@frame.names`
MA 02110-1301 | look at example.org | ask @ana.lee | hosted at example.org | the charts at example.org
thanks @bo.Next time
"""


def each(table):
    return [cell.strip() for line in table.strip().splitlines() for cell in line.split(" | ")]


@pytest.mark.parametrize(("table", "mask"), [(NUMBERS, "[phone]"), (ADDRESSES, "[email]")])
@pytest.mark.parametrize("frame", ["{}", "It is {}.", "Try ({}), or not", "Ana Lee\n{}\nLondon", "是{}吗"])
def test_contact_details_are_masked_whole(table, mask, frame):
    masked = {contact: mask_contacts(frame.format(contact)) for contact in each(table)}
    assert masked == dict.fromkeys(masked, frame.format(mask))


@pytest.mark.parametrize("frame", ["We saw {} there.", "See:\n{}"])
def test_other_numbers_and_signs_stay(frame):
    texts = [frame.format(text) for text in each(HARMLESS)]
    assert list(map(mask_contacts, texts)) == texts


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("call me on 555-0132", "call me on [phone]"),
        ("Tel.: 6123 4567, Fax:61234568", "Tel.: [phone], Fax:[phone]"),
        (" / ".join(["123-456-7890"] * 9), " / ".join(["[phone]"] * 9)),
        ("415-555-0132 415-555-0133", "[phone] [phone]"),
        ("415-555-0132,415-555-0133", "[phone],[phone]"),
        ("It is 415-555-0132. 10 is too late", "It is [phone]. 10 is too late"),
        ("at 10 415-555-0132 (9 to 5)", "at 10 [phone] (9 to 5)"),
        ("415-555-0132x12", "[phone]x12"),
        ("https://wa.me/447700900123", "https://wa.me/[phone]"),
        ("ask @447700900123", "ask @[phone]"),
        ("<mailto:ana@example.org>,bo@example.org", "<mailto:[email]>,[email]"),
        ("'ana@example.org'...bo@example.org", "'[email]'...[email]"),
        ("```\nAuthor: <ana@example.org> +44 7700 900123\n```", "```\nAuthor: <[email]> [phone]\n```"),
        ("CC: \tana at example.org\n('bo at example.su')", "CC: \t[email]\n('[email]')"),
        ("ask Ana.Lee at example.edu.au or r-devel at example.org now", "ask [email] or [email] now"),
        ("    Ana Lee\n    020 7946 0958", "    Ana Lee\n    [phone]"),
        ("email me at ana at example.org", "email me at [email]"),
    ],
)
def test_contact_details_in_their_surroundings(text, masked):
    assert mask_contacts(text) == masked


@pytest.mark.parametrize("frame", ["Regards,\n    {}", '`to = "{}"`', "```\nAuthor: Ana <{}>\n```"])
def test_an_address_with_an_unusual_ending_is_masked_in_code_too(frame):
    assert mask_contacts(frame.format("ana@lee.photography")) == frame.format("[email]")


@given(st.lists(st.sampled_from([*each(NUMBERS)[:9], *each(ADDRESSES)[:2], "so", "é", "猫", "v1.2"]), max_size=6))
def test_a_list_of_contact_details_is_masked_one_by_one(parts):
    assert mask_contacts(", ".join(parts)) == ", ".join(map(mask_contacts, parts))


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["1", "1 ", "a@", "@.", "a at ", "`", "<a ", "<x>\n", "[url=", "`&amp;` ", "(", "a."])
def test_long_runs_of_one_sign_pass_unchanged(unit):
    text = unit * 20_000
    assert mask_contacts(text) == text
    assert find_artifact(text) == ""


@pytest.mark.parametrize(
    "text",
    [
        "Thanks<br>Ana",
        '<div class="post">Hello',
        "<p>Hello</p>\n<p>again</p>",
        "Hello</post>",
        "Tom &amp; Jerry",
        "it&#39;s so&nbsp;",
        '[quote="ana"]no',
        "[b]yes[/b]",
        "itâ€™s a cafÃ©",
        "caf\ufffd",
        "`<b>` is code, and <b>this</b> is not",
        "```\n<br>\n```\nBye<br/>",
    ],
)
def test_artifacts(text):
    assert find_artifact(text)


@pytest.mark.parametrize(
    "text",
    [
        "Write `<br>` or `` `</p>` ``",
        "```xml\n<a>1</a>\n```",
        "Look:\n\n    <p>indented</p>",
        'Mine is\n<material>\n<shader name="x"></shader>\n</material>\nand it fails',
        'cat("a<br>b")',
        "use std::vector<int> and List<p>, a[i] and x[b]",
        "#include <stdio.h>",
        "a < b and c > d, R&D; I <3 it",
        "Use the <br> tag",
        "Ana <ana@example.org> wrote",
        "SÃO PAULO",
        "How nice</sarcasm>",
    ],
)
def test_code_and_plain_signs_are_no_artifacts(text):
    assert find_artifact(text) == ""


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("What an ASS!", "ass"),
        ("“ass”—really", "ass"),
        ("_ass_", "ass"),
        ("ＡＳＳ", "ass"),
        ("a\u200bss", "ass"),
        ("a class to assess, a passé assé", ""),
        ("Rotten\n  egg", "rotten egg"),
        ("rotten-egg", "rotten egg"),
        ("rotten eggs", ""),
        ("It is rotten. Egg is next", ""),
        ("some b&q", "b&q"),
        ("plan B, Q said", ""),
        ("so👎🏽", "👎"),
        ("你是笨蛋吗", "笨蛋"),
        ("ДУРАК", "дурак"),
        ("дураками", ""),
    ],
)
def test_only_whole_words_and_phrases_offend(text, found):
    assert WordList(["ass", "rotten egg", "b&q", "👎", "笨蛋", "дурак"]).find(text) == found


def test_every_entry_of_the_papers_list_is_found(shared_data):
    entries = read_entries(shared_data / "ldnoobw" / "en")
    words = WordList(entries)
    assert len(entries) == 403
    assert all(WordList([entry]).find(f"Well, {entry.upper()}!") == entry for entry in entries)
    assert words.find("A classic analysis of the cocktail in Scunthorpe; it's M.") == ""
