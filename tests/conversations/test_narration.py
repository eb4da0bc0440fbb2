import cProfile
import json
import re
from pathlib import Path

import py7zr
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forumsum.conversations.narration import verbs
from forumsum.conversations.narration.rules import narrate
from forumsum.conversations.narration.words import listed
from forumsum.conversations.transcript import parse_transcript
from forumsum.conversations.types import Turn


def to_bob(text):
    return narrate([Turn("Ann", text), Turn("Bob", "ok")])[0]


def to_group(text):
    earlier = [Turn("Bob", "The night train to Graz leaves at ten."), Turn("Cy Young", "The bus is cheaper by far.")]
    return narrate([*earlier, Turn("Ann", text)])[-1]


def pairs(table):
    return [tuple(side.strip() for side in line.split(" => ")) for line in table.strip().splitlines()]


def test_the_defining_example():
    assert to_bob("I'm late, can you wait?") == "Ann says that Ann is late and asks whether Bob can wait."


def test_the_examples_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "narration.md").read_text(encoding="utf-8")
    examples = re.findall(r"^\| [A-Z][^|]* \| `(.*)` \| `(.*)` \|$", page, re.MULTILINE)
    assert len(examples) >= 10
    assert [(text, to_bob(text)) for text, _ in examples] == examples


@pytest.mark.parametrize(
    ("text", "told"),
    pairs("""
        I’ve lost my keys => Ann has lost Ann's keys
        im at ur door => Ann is at Bob's door
        i dont think ur right => Ann doesn't think Bob is right
        ill call u => Ann will call Bob
        I am ill today => Ann is ill today
        I'd gone by then => Ann had gone by then
        I'd better go => Ann had better go
        I'd come by bus => Ann would come by bus
        I really never watch those => Ann really never watches those
        I, for one, worry about it => Ann, for one, worries about it
        I kind of like it => Ann kind of likes it
        I wanna go => Ann wants to go
        I crochet on Sundays => Ann crochets on Sundays
        I work and live here => Ann works and lives here
        I am tired and want my bed => Ann is tired and wants Ann's bed
        I cook, clean and shop => Ann cooks, cleans and shops
        I can work and live here => Ann can work and live here
        I want to work and live here => Ann wants to work and live here
        I don't drink or smoke => Ann doesn't drink or smoke
        I like tea and rain => Ann likes tea and rain
        I called but don't know more => Ann called but doesn't know more
        Tom and I agree => Tom and Ann agree
        My sister and I have a cat => Ann's sister and Ann have a cat
        Emily and I were there => Emily and Ann were there
        I saw Tom and I agree => Ann saw Tom and Ann agrees
        I went home and slept => Ann went home and slept
        I put it there => Ann put it there
        I double checked it => Ann double checked it
        If I were you I would go => if Ann were Bob Ann would go
        You were right and so am I => Bob was right and so is Ann
        Hope you like it => Ann hopes Bob likes it
        Sounds odd to me => it sounds odd to Ann
        I'll let you know => Ann will let Bob know
        I sent you work => Ann sent Bob work
        I hurt myself => Ann hurt themself
        He invited Tom and myself => he invited Tom and Ann
        The red one is mine => the red one is Ann's
        The coal mine is shut => the coal mine is shut
        We should go => we should go
        I need to shop, cook, call mum => Ann needs to shop, cook, call mum
        They come home and wake me up => they come home and wake Ann up
        I _really_ like it => Ann _really_ likes it
        Open source is slow => open source is slow
    """),
)
def test_statements(text, told):
    assert to_bob(text) == f"Ann says that {told}."


@pytest.mark.parametrize(
    ("text", "told"),
    pairs("""
        Do you like it? => whether Bob likes it
        Don't you have one? => whether Bob doesn't have one
        Did you buy the milk? => whether Bob bought the milk
        did u stop it => whether Bob stopped it
        Did you defenestrate it? => whether Bob did defenestrate it
        Did you go and see it? => whether Bob did go and see it
        Does your sister study law? => whether Bob's sister studies law
        Did Emily call? => whether Emily called
        Has the parcel arrived? => whether the parcel has arrived
        Is the shop open? => whether the shop is open
        Is there any tea? => whether there is any tea
        Am I late? => whether Ann is late
        r u ok? => whether Bob is ok
        Are you and Tom coming? => whether Bob and Tom are coming
        Do you and Tom agree? => whether Bob and Tom agree
        Are you in or are you out? => whether Bob is in or whether Bob is out
        If it rains, will you drive? => whether Bob will drive, if it rains
        You paid him? => whether Bob paid him
        Wanna dance? => whether Bob wants to dance
        Where did you put my bag? => where Bob put Ann's bag
        What time does the film start? => what time the film starts
        Where's my coat? => where Ann's coat is
        How much do I owe you? => how much Ann owes Bob
        Who did you call? => who Bob called
        Who called you? => who called Bob
        Who did it? => who did it
        Who has my pen? => who has Ann's pen
        What about Friday? => about Friday
    """),
)
def test_questions(text, told):
    assert to_bob(text) == f"Ann asks {told}."


@pytest.mark.parametrize(
    ("text", "told"),
    pairs("""
        Send me the file => tells Bob to send Ann the file.
        Please call me => asks Bob to please call Ann.
        Don't forget your hat! => tells Bob not to forget Bob's hat.
        Let's not argue => proposes not to argue.
        Thanks for your help => thanks Bob for Bob's help.
        You paid, didn't you? => says that Bob paid and asks whether that is so.
        I'm fine, and you? => says that Ann is fine and asks about Bob.
        Yes, I know :) => says "Yes" and adds that Ann knows :)
        But I can't => says, however, that Ann can't.
        I left. - => says that Ann left. -
        I left. It was dull. Did you stay? => says that Ann left. It was dull. Ann asks whether Bob stayed.
        Not for me => says: Not for Ann.
        Thank you! => says "Thank you!"
        Call you later => says: Call Bob later.
        Feel sick => says "Feel sick".
        Any news? => asks "Any news?"
        <file_photo> => shares a photo.
        <file_other> => shares a file.
        I made this <file_gif> => says that Ann made this. Ann shares a gif.
        https://example.org/my/i?you=me => shares https://example.org/my/i?you=me
    """),
)
def test_other_acts(text, told):
    assert to_bob(text) == f"Ann {told}"


@pytest.mark.parametrize(
    ("text", "told"),
    pairs("""
        Can you drive? => asks whether you can drive.
        Bob, can you drive? => asks whether Bob can drive.
        Can you drive, Cy? => asks whether Cy Young can drive.
        @bob you are next => says that Bob is next.
        Bob, the gate is shut => tells Bob that the gate is shut.
        Bob, you drive. Cy, you pay. => says that Bob drives. Ann says that Cy Young pays.
        I told @bob you are next => says that Ann told @bob you are next.
        Bob thinks you are next => says that Bob thinks you are next.
        Bob, are you guys ready? => says "Bob" and asks whether you guys are ready.
        Bring a map => says to bring a map.
    """),
)
def test_in_a_group_you_is_named_only_where_somebody_is_called(text, told):
    assert to_group(text) == f"Ann {told}"


@pytest.mark.parametrize(
    "text",
    [
        "Hi all, do you know it?",
        "Hi Zoe, do you know it?",
        "Do you two know it?",
        "Do any of you know it?",
        "Do you know each other?",
    ],
)
def test_two_speakers_are_not_enough_where_others_are_addressed(text):
    assert "Bob" not in to_bob(text)


@pytest.mark.parametrize(
    ("quote", "author"),
    [
        ("> The night train to Graz leaves at ten.", "Bob"),
        ("> The bus is\n> cheaper by far.", "Cy Young"),
        ('[quote="Bob, post:1"]I said so[/quote]', "Bob"),
        ("> Nobody here ever wrote these words.", "you"),
    ],
)
def test_a_quote_shows_who_is_addressed(quote, author):
    told = to_group(f"{quote}\nCan you prove it?")
    assert quote in told
    assert told.endswith(f"Ann asks whether {author} can prove it.")


def test_a_call_to_somebody_else_ends_the_reach_of_a_quote():
    assert to_group("> The bus is cheaper by far.\nZoeM, I leave it to you.").endswith("Ann leaves it to you.")


def test_a_quote_reaches_three_sentences():
    told = to_group("> The bus is cheaper by far.\nIt is. It is slow. You said so. You get what you pay for.")
    assert told.endswith("Cy Young said so. You get what you pay for.")


@pytest.mark.parametrize("sign_off", ["--", "Regards,", "=========="])
def test_a_signature_is_said_to_nobody(sign_off):
    told = to_bob(f"I owe you.\n{sign_off}\nGet your free mailbox today")
    assert told.startswith("Ann says that Ann owes Bob.")
    assert "your free mailbox" in told


def test_a_general_remark_under_a_quote_is_about_nobody():
    quote = "> The bus is cheaper by far.\n"
    assert to_group(quote + "It is slow, as you need two tickets.").endswith("as you need two tickets.")
    assert to_group(quote + "You need two tickets.").endswith("Cy Young needs two tickets.")


def test_a_quote_that_lost_its_marks_is_still_its_authors():
    sentence = "I have booked the big room for the whole of Tuesday."
    told = narrate([Turn("Bob", sentence), Turn("Ann", f"{sentence}\nI owe you.")])[1]
    assert told == f'Ann quotes Bob: "{sentence}" Ann says that Ann owes Bob.'


@pytest.mark.parametrize(
    "kept",
    [
        '"I love you. Do you love me?"',
        "“I love you”",
        "'I can't see you'",
        "`i = my.you`",
        "\n```\nI am my code\nyou are too\n```\n",
        "\nfor (int i = 0; i < me; i++) {\n",
        "\n    me = you(i)\n",
        "\n> I said you were\n",
        "\n-----Original Message-----\nI told you so.",
        "www.example.org/I/me",
        "me@my.example",
        "my.cnf and I/O, i.e. my_file",
        "World War I",
        "Stand By Me",
        "My Fair Lady",
        "\n&gt; I said you were\n",
        "q u i z",
        "an !important rule",
        "what he said: I quit",
    ],
)
def test_quotes_code_and_links_stay_as_they_are(kept):
    told = to_bob(f"I saw {kept}")
    assert told.startswith("Ann says that Ann saw")
    assert kept.strip() in told


def test_a_wrapped_line_is_one_sentence():
    told = to_bob("The meeting was long, and for all of these reasons I\r\nthink we should stop.")
    assert told == "Ann says that the meeting was long, and for all of these reasons Ann thinks we should stop."


def test_turns_without_a_speaker_or_without_text():
    turns = [Turn("", "I am a  document."), Turn("Ann", " "), Turn("Ann", "Can you hear me?")]
    assert narrate(turns) == ["I am a  document.", "Ann says nothing.", "Ann asks whether you can hear Ann."]
    assert narrate([]) == []


def test_names_are_never_taken_for_words():
    turns = [Turn("I Me", "I think Will likes you"), Turn("Will", "I will")]
    assert narrate(turns) == ["I Me says that I Me thinks Will likes Will.", "Will says that Will will."]


FUNCTION_WORDS = listed(
    """i me my mine myself you your yours yourself u ur urs urself ya im iam ive ill id imma youre ure youve youll youd
    ru r am are is were was have has do does did don doesn dont dnt aren arent weren werent haven havent havnt m re ve
    ll d ld l v s t mma and but so not let lets lemme gimme wanna gonna gotta dunno whats wheres whos hows whens whys
    what how can could will would should shall won isn wasn didn hasn hadn couldn wouldn shouldn ain isnt didnt wasnt
    doesnt it he she we they there"""
)


def words(text):
    return set(re.findall(r"[^\W_]+", text.lower()))


def lost_words(turn, told):
    """The words of a turn that are in its retelling in no form."""
    kept = words(told)
    text = re.sub(r"<file[_ ]+others?>|<\w+_file>", "", turn.text).replace("<file", "<")
    missing = words(text) - kept - FUNCTION_WORDS
    return {word for word in missing if not {verbs.with_s(word), verbs.past(word)} & kept}


VOCABULARY = """I i I'm you u ur my me myself we Bob Cy @Bob Ann do did does don't is are am have can will not and but
or so if what who where how about please let's thanks thank for hi ok no well the a to right guys go went like send put
study zebra Quartz naïve 42 , , , . ? ? ! : - ( ) " ' ` > :) 😀 <file_photo> http://a.example/b"""
PIECES = st.sampled_from([*VOCABULARY.split(), "\n"])
TEXTS = st.lists(PIECES, max_size=14).map(" ".join) | st.text(max_size=40)


@pytest.mark.slow
@settings(max_examples=600)
@given(st.lists(st.builds(Turn, st.sampled_from(["Ann", "Bob", "Cy"]), TEXTS), max_size=4))
def test_no_content_word_is_lost(turns):
    retellings = narrate(turns)
    for turn, told in zip(turns, retellings, strict=True):
        assert told.startswith(turn.speaker)
        assert not lost_words(turn, told)


@pytest.mark.slow
def test_no_content_word_of_samsum_is_lost(shared_data, tmp_path):
    with py7zr.SevenZipFile(shared_data / "samsum" / "corpus.7z") as archive:
        archive.extract(tmp_path, targets=["test.json"])
    rows = json.loads((tmp_path / "test.json").read_text(encoding="utf-8"))
    conversations = [parse_transcript(row["dialogue"]) for row in rows]
    told = [pair for turns in conversations for pair in zip(turns, narrate(turns), strict=True)]
    assert len(told) > 9000
    assert [(turn, lost) for turn, text in told if (lost := lost_words(turn, text))] == []


def calls(turns):
    profile = cProfile.Profile()
    profile.runcall(narrate, turns)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    ["I ", "I go and ", "did you, ", "ok, ", "Bob, ", "really ", "“", " 'a", "<a", "(", "-", " ", "a.", "> a\n", "{ "],
)
def test_work_is_linear_in_the_length_of_a_message(unit):
    short, long = (calls([Turn("Bob", "hi"), Turn("Ann", unit * count + "x?")]) for count in (200, 1600))
    assert long < 10 * short


@pytest.mark.slow
def test_work_is_linear_in_the_number_of_speakers():
    def crowd(count):
        return [Turn(f"user{n}", f"> my post is number {n - 1}\nmy post is number {n}") for n in range(count)]

    assert calls(crowd(800)) < 10 * calls(crowd(100))
    assert narrate(crowd(50))[-1].startswith("user49 quotes user48:")
