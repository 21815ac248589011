"""A reader's language and time zone, and the formatting of sentences, times and durations for them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from babel.dates import format_timedelta
from babel.lists import format_list

from closeout.language import N_, translator
from closeout.movements import readable_id


@dataclass(frozen=True, slots=True)
class Reader:
    language: str
    zone: ZoneInfo

    def translate(self, message: str) -> str:
        return translator(self.language)(message)

    def say(self, template: str, params: Mapping[str, object] | None = None) -> str:
        """Translate and fill in a template. A missing parameter, as in an older release's rows, is shown as "?"."""
        return self.translate(template) % defaultdict(lambda: "?", params or {})

    def label(self, labels: Mapping[str, str], code: object, params: Mapping[str, object] | None = None) -> str:
        """Return a code's translated label, or the code itself if it has none."""
        return self.say(labels[code], params) if isinstance(code, str) and code in labels else str(code or "")

    def id(self, reference: str) -> str:
        """Return the id of a transfer of money, or words that say that it has none."""
        return readable_id(reference) or self.translate(N_("no id"))

    def listed(self, phrases: Iterable[str]) -> str:
        """Join phrases as "a, b, and c"."""
        return format_list(list(phrases), locale=self.language)

    def sentences(self, sentences: Iterable[str]) -> str:
        """Join sentences. Chinese puts no space between them."""
        return ("" if self.language.startswith("zh") else " ").join(sentences)

    def local(self, instant: datetime) -> datetime:
        try:
            return instant.astimezone(self.zone)
        except OverflowError:  # the last hours of the year 9999
            return instant

    def time(self, instant: datetime) -> str:
        """Format a time as "2026-03-02 16:00:09 UTC+8". It gives the offset, since "CST" names three zones."""
        local = self.local(instant)
        hours, minutes = f"{local:%z}"[:3], f"{local:%z}"[3:5]
        offset = f"{int(hours):+}:{minutes}".removesuffix(":00").removeprefix("+0")
        return f"{local:%Y-%m-%d %H:%M:%S} UTC{offset}"

    def relative(self, instant: datetime, now: datetime) -> str:
        """Format a time relative to now, such as "in 4m" or "2h ago"."""
        if abs(instant - now) < timedelta(seconds=1):
            return self.translate(N_("just now"))
        return format_timedelta(instant - now, threshold=1, add_direction=True, format="narrow", locale=self.language)

    def span(self, length: timedelta | float) -> str:
        """Format a duration, such as "420 ms", "1.3 s" or "4 min". A plain number is taken as milliseconds."""
        if not isinstance(length, timedelta):
            length = timedelta(milliseconds=length)
        seconds = length.total_seconds()
        if seconds < 1:
            return self.say(N_("%(count)s ms"), {"count": max(0, round(seconds * 1000))})
        if seconds < 120:
            return self.say(N_("%(count)s s"), {"count": f"{seconds:.{1 if seconds < 10 else 0}f}"})
        return format_timedelta(length, threshold=2, format="short", locale=self.language)
