import pytest

from forumsum.conversations.types import Conversation, Turn
from forumsum.metrics.speakers import SpeakerMetrics


def create_conversation(speakers, *references, text="we meet in Oslo, so tell the team"):
    return Conversation("1", tuple(Turn(speaker, text) for speaker in speakers), references)


@pytest.mark.parametrize(
    ("speakers", "references", "summary", "precision", "recall"),
    [
        (["Ana", "Bo", "Cy"], ["Ana asks Bo."], "Ana's and Cy's plan.", 50, 50),
        (["Ana", "Bo"], ["Ana asks Bo."], "Bo, Bo and Bob like bananas.", 100, 50),
        (["Will", "Bo"], ["Will asks."], "Bo will ask.", 0, 0),
        (["zőe_7", "x-ray"], ["zőe_7 asks x-ray."], "Zo\u030be_7 thanks x-ray.", 100, 100),
        (["Barb Fox", "Tom Fox"], ["Barb Fox asks."], "Barb asks a Fox.", 100, 100),
        (["Ana", "Ana Lee"], ["Ana Lee asks."], "Ana asks.", 0, 0),
        (["猫", "犬"], ["猫が犬に聞く"], "猫が聞く", 100, 50),
        (["Ana", "Bo"], ["Ana asks.", "Bo asks."], "Bo asks.", 100, 100),
        (["", ":-)"], ["Nobody."], "Nobody.", None, None),
    ],
)
def test_precision_and_recall(speakers, references, summary, precision, recall):
    metrics = SpeakerMetrics([create_conversation(speakers, *references)]).compute_metrics([summary])
    assert (metrics["speaker_precision"], metrics["speaker_recall"]) == (precision, recall)


def test_names_that_are_not_in_the_thread():
    speaker_metrics = SpeakerMetrics([create_conversation(["ana"], "They agree."), create_conversation(["Bo"], "ok")])
    assert speaker_metrics.find_unknown_names(
        0, "Bo meets Ana and Carla in Oslo on Friday. Then I Agree with Carla."
    ) == ["Bo", "Carla"]
    assert speaker_metrics.compute_metrics(["Bo is late.", "Bo is late."])["names_not_in_thread"] == 1
