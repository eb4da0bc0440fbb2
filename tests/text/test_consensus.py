from hypothesis import given
from hypothesis import strategies as st

from forumsum.text.consensus import consensus

SENTENCES = ["Ana asks about the red build.", "Bo blames a cache.", "Cy posts a log.", "Dee will fix it on Friday."]


def test_what_most_summaries_say_is_kept_in_order_and_once():
    a, b, c, d = SENTENCES
    assert consensus([f"{a} {b} {a}", f"{a} {d}", f"{c} {d}", f"{a} {d}"]) == f"{a} {d}"


def test_summaries_with_no_words():
    assert (consensus(["", ""]), consensus(["", "👍"])) == ("", "👍")


@given(st.lists(st.lists(st.sampled_from(SENTENCES), min_size=1, unique=True), min_size=1, max_size=30))
def test_it_has_only_their_sentences_and_all_that_they_agree_on(summaries):
    merged = consensus([" ".join(each) for each in summaries])
    used = [sentence for sentence in dict.fromkeys(s for each in summaries for s in each) if sentence in merged]
    assert merged == " ".join(used) != ""
    assert set(used) >= set.intersection(*map(set, summaries))
