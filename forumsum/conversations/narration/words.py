"""The classes of English words, other than verbs, that the rules tell apart. All are in lower case."""


def listed(text: str) -> frozenset[str]:
    """The words of `text`, where an underscore stands for a space inside one entry."""
    return frozenset(word.replace("_", " ") for word in text.split())


BE = listed("am is are was were isn't aren't wasn't weren't ain't")
HAVE = listed("have has had haven't hasn't hadn't")
DO = listed("do does did don't doesn't didn't")
MODALS = listed(
    """can could will would shall should may might must can't cannot couldn't won't wouldn't shan't shouldn't mustn't
    needn't ought could've would've should've might've must've"""
)
AUXILIARIES = BE | HAVE | DO | MODALS

SUBJECTS = listed("i you he she it we they")
INDEFINITES = listed(
    "anyone anybody anything someone somebody something everyone everybody everything nobody nothing noone"
)
OBJECTS = listed("me you him her it us them myself yourself")
DEMONSTRATIVES = listed("this that these those")
POSSESSIVES = listed("my your his her its our their")
DETERMINERS = listed("a an the some any no every each another all both either other") | DEMONSTRATIVES | POSSESSIVES
QUESTION_WORDS = listed("what who whom whose which when where why how")
COORDINATORS = listed("and but or so & nor")
SUBORDINATORS = listed(
    "if when whenever because cause coz cos cuz bc since although though while unless once until till as after before"
)
PREPOSITIONS = listed(
    """to of for with without at in on by from about into onto over under near behind between around through during
    against towards toward across off up down out inside outside via per"""
)
ADVERBS = listed(
    """just also still always never ever already even often sometimes almost only too now then once rather quite so
    very kinda sorta maybe perhaps therefore thus however indeed first sure soon seldom somehow somewhat rly def defo
    fucking freaking bloody much most well better further hereby myself yourself please pls plz not"""
)
PREDICATES = listed(
    """ok okay fine good bad great nice cool right wrong true real sure ready free busy open closed available possible
    necessary safe alright home here there back late early long far big small hard easy difficult expensive cheap hot
    cold sick ill happy sad angry mad serious crazy funny tired hungry enough worth able correct important useful
    clear done over better worse alive awake asleep online welcome normal different similar away full empty like old new
    today tomorrow tonight yesterday again yet anyway anywhere somewhere last next"""
)
"""Words that tend to follow the subject of "be", and so show where it ends."""

PLEASE = listed("please pls plz")
GREETINGS = listed("hi hello hey hiya heya dear yo morning evening afternoon thanks thx thnx cheers sorry bye")
INTERJECTIONS = GREETINGS | listed(
    """yes yeah yea yep yup yeh ye no nope nah ok okay okey oki k kk oh ah aw ooh oops ouch ugh uh um uhm eh hm mm mhm
    wow whoa yay omg lol lmao haha hah ha hehe well alright btw anyway anyways damn gosh geez jeez wtf aha huh"""
)
"""Words that can open a sentence without being part of it."""
ASIDES = listed(
    """sure right great good cool nice fine perfect awesome exactly true really actually honestly seriously indeed
    please wait look listen god shit man dude bro of_course no_problem no_worries thank_you by_the_way all_right
    come_on you_know you_know_what i_mean you_see excuse_me oh_my_god good_morning good_evening good_afternoon"""
)
"""The same, but only where a comma follows."""
FAMILIAR_NAMES = listed(
    """mum mom mommy mummy dad daddy grandma grandpa granny son sis bro brother sister babe baby honey hon hun darling
    dear love sweetie sweetheart man dude mate buddy girl boy pal sir madam professor doctor boss there again"""
)
GROUPS = listed("all everyone everybody guys folks girls boys ladies people team friends both two lot colleagues")

SET_PHRASES = listed(
    """thank_you see_you c_you cya_you bless_you excuse_me oh_my omg_my my_god my_gosh my_goodness my_dear my_bad
    dear_me mind_you screw_you fuck_you damn_you you_never_know you_know_what
    my_pleasure yours_sincerely sincerely_yours yours_truly
    yours_faithfully"""
)
"""Formulas whose pronoun tells nothing about who did what."""

CLOSED = (
    AUXILIARIES
    | SUBJECTS
    | INDEFINITES
    | OBJECTS
    | DETERMINERS
    | QUESTION_WORDS
    | COORDINATORS
    | SUBORDINATORS
    | PREPOSITIONS
    | ADVERBS
    | listed("there here than whether mine yours one most many more none neither such")
)

# Not just "ly", which also ends Emily, Molly, July and family.
_ADVERB_ENDINGS = tuple(listed("ally ely tly sly bly dly gly rly nly ully uly kly hly ply wly mly rily sily kily pily"))
_NOT_ADVERBS = listed(
    """apply reply supply rely imply comply multiply bully rally july ugly lovely lonely friendly assembly ally sally
    wally carly kimberly beverly"""
)


def is_adverb(word: str) -> bool:
    return word in ADVERBS or (word.endswith(_ADVERB_ENDINGS) and word not in _NOT_ADVERBS)
