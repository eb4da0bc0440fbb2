"""The settings of pretraining, in which a conversation supplies its own target."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from forumsum.configuration.validation import reject_unknown_settings
from forumsum.errors import UserError

ObjectiveKind = Literal["gap-sentences", "turns"]
PassageFormat = Literal["plain", "retold"]
"""The content of a pretraining store: conversations split into sentences, and with "retold" each turn's narration."""

_Probability = Annotated[float, Meta(ge=0, le=1)]


@reject_unknown_settings
@dataclasses.dataclass(frozen=True)
class Objective:
    """The pretraining objective: which text is masked in the input and becomes the target.

    The defaults are those of Pegasus (Zhang et al., 2020).

    Attributes:
        kind: "gap-sentences" masks sentences and "turns" masks whole turns. None uses the task's objective, or
            fine-tunes on summaries if the task has none.
        strategy: How sentences are selected: by ROUGE-1 against the rest of the text, independently ("ind") or
            greedily as a set ("seq"); the first ones ("lead"); or at random ("random").
        counting: Whether ROUGE counts every occurrence of a word ("orig") or each word once ("uniq").
        ratio: The maximum fraction of the sentences or turns that is selected.
        ratio_floor: Each example multiplies `ratio` by a uniform sample between this value and 1.
        noise: Each score is multiplied by a uniform sample within this distance of 1.
        unmasked: The probability that a selected sentence or turn also stays in the input.
        narrated: Whether the target of a turn is its narration in the third person. Needs `kind="turns"`.
    """

    kind: ObjectiveKind | None = None
    strategy: Literal["ind", "seq", "lead", "random"] = "ind"
    counting: Literal["orig", "uniq"] = "orig"
    ratio: Annotated[float, Meta(gt=0, lt=1)] = 0.45
    ratio_floor: _Probability = 0.33
    noise: _Probability = 0.2
    unmasked: _Probability = 0.1
    narrated: bool = False

    def resolve(self, task_kinds: list[ObjectiveKind | None], data_name: str) -> "Objective | None":
        """Returns a copy whose `kind` is set, or None for fine-tuning.

        Args:
            task_kinds: The objective of each task of the data.
            data_name: Names the data in errors.

        Raises:
            UserError: If the tasks differ and `kind` is not set, or a setting does not apply to the kind.
        """
        if self.kind is None and len(set(task_kinds)) > 1:
            raise UserError(f"The tasks of {data_name} differ in their objective. Give --objective for all of them.")
        kind = self.kind or next(iter(task_kinds), None)
        if self.narrated and kind != "turns":
            raise UserError("Objective.narrated narrates whole turns. Give --objective turns too.")
        if kind is None and self != Objective():
            raise UserError("The settings of Objective are for pretraining. Give --objective gap-sentences or turns.")
        return dataclasses.replace(self, kind=kind) if kind else None

    @property
    def passages(self) -> PassageFormat:
        """The format of the token store that this objective needs."""
        return "retold" if self.narrated else "plain"
