"""The kinds of task, by the `type` that a job gives."""

from .kinds.base import Kind
from .kinds.classification import Classification
from .kinds.free_form import FreeForm
from .kinds.multiple_choice import MultipleChoice

KINDS: dict[str, type[Kind]] = {
    "classification": Classification,
    "multiple-choice": MultipleChoice,
    "free-form": FreeForm,
}
