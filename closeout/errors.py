"""Refusals that a user can act on. Anything else that is raised is a bug."""

from collections.abc import Callable, Mapping


class Refusal(Exception):
    """An error with a stable `code` for programs, and a sentence for people.

    `template` is a gettext message with `%(name)s` placeholders for `params`, so that a page can show it in its
    reader's language. `field` names the input at fault, if there is one.
    """

    def __init__(self, code: str, template: str, /, *, field: str | None = None, **params: object) -> None:
        self.code = code
        self.template = template
        self.field = field
        self.params = params
        super().__init__(self.worded(str))

    def worded(self, translate: Callable[[str], str]) -> str:
        """Return the translated sentence. A parameter that is itself a refusal is translated too."""
        params = {
            name: value.worded(translate) if isinstance(value, Refusal) else value
            for name, value in self.params.items()
        }
        return translate(self.template) % {"field": self.field, **params}


def label_of(labels: Mapping[str, str], code: str) -> Refusal:
    """Return a code's label as a parameter for a refusal, in the form that is translated along with its sentence."""
    return Refusal(code, labels.get(code, code))


class Invalid(Refusal):
    """The input is wrong, and sending it again will not help."""


class NotFound(Refusal):
    """The thing named does not exist."""


class Conflict(Refusal):
    """The input is well formed, but the present state does not allow it."""


class TooLarge(Refusal):
    """The input is past a stated limit."""


class Unavailable(Refusal):
    """Something we depend on did not answer. The same call may work later."""
