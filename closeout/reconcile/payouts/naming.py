"""Finding payouts' ids in what a bank says of a credit. Nothing here touches the database."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from closeout.reconcile.payouts.model import Payout

_WORD = re.compile(r"[0-9A-Z]+|[^\W0-9A-Z_]+")
_GOES_ON = re.compile(r"_[0-9A-Z]|[-.,/]\d")  # what follows makes it part of a longer code, a date or an amount
_LABEL = re.compile(r"(PAYOUT|BATCH|SETTLEMENT|AUSZAHLUNG|提现|批次)\W*(ID|NO|NR|NUMBER|单?号)?\W*$")
# Adyen's id is a sentence, "TX1234567890XT batch 3, Shop", of which a bank may keep only the start.
_LEADING_CODE = re.compile(r"(?=\S*\d)\w{10,}(?= )")
_PREFIX = re.compile(r"[A-Z]+_")
_LONGEST_NUMBER_IN_DOUBT = 9  # a shorter number may as well be an invoice's or a date
_LONGEST_WORD_IN_DOUBT = 7
_SHORTEST_UNMISTAKABLE = 16  # such an id is found even where a bank has cut it in two, or run it into other words

Words = tuple[str, ...]


class PayoutNames:
    """An index of payouts by their ids. Case and punctuation are ignored, since banks change both."""

    def __init__(self, payouts: Iterable[Payout]) -> None:
        self._by_words = defaultdict[Words, list[Payout]](list)
        for payout in payouts:
            for words in {_words(name) for name in _names_of(payout)} - {()}:
                self._by_words[words].append(payout)
        self._sizes = sorted({len(words) for words in self._by_words}, reverse=True)
        joined = {"".join(words): named for words, named in self._by_words.items()}
        self._long = {name: named for name, named in joined.items() if len(name) >= _SHORTEST_UNMISTAKABLE}
        self._lengths = {len(name) for name in self._long}

    def named_in(self, texts: Iterable[str]) -> list[Payout]:
        """Return the payouts whose id stands in one of these texts."""
        found = (list(self._as_words(text)) or self._run_together(text) for text in map(_upper, texts))
        return list(dict.fromkeys(payout for listed in found for payout in listed))

    def _as_words(self, text: str) -> Iterator[Payout]:
        found = list(_WORD.finditer(text))
        words = tuple(one[0] for one in found)
        for place, first in enumerate(found):
            stretches = (words[place : place + size] for size in self._sizes)
            name = next((stretch for stretch in stretches if stretch in self._by_words), None)
            if name is None or _GOES_ON.match(text, found[place + len(name) - 1].end()):
                continue
            if not _is_in_doubt("".join(name)) or _LABEL.search(text, 0, first.start()):
                yield from self._by_words[name]

    def _run_together(self, text: str) -> list[Payout]:
        joined = "".join(_WORD.findall(text))
        ends = ((start, start + length) for length in self._lengths for start in range(len(joined) - length + 1))
        return [payout for start, end in ends for payout in self._long.get(joined[start:end], ())]


def names_another(payout: Payout, texts: Iterable[str]) -> bool:
    """Return whether a text has an id of this payout's kind, such as `po_…`, that is not its own, even cut short."""
    own = _upper(payout.payout_id)
    if not (prefix := _PREFIX.match(own)):
        return False
    alike = (one for text in texts for one in re.findall(rf"\b{prefix[0]}\w+", _upper(text), re.ASCII))
    return any(not own.startswith(one) for one in alike)


def _names_of(payout: Payout) -> Iterator[str]:
    yield from filter(None, (payout.payout_id, payout.bank_reference))
    if code := _LEADING_CODE.match(payout.payout_id):
        yield code[0]


def _is_in_doubt(name: str) -> bool:
    if name.isdigit():
        return len(name) <= _LONGEST_NUMBER_IN_DOUBT
    return name.isalpha() and len(name) <= _LONGEST_WORD_IN_DOUBT


def _upper(text: str) -> str:
    return normalize("NFKC", text).upper()


def _words(name: str) -> Words:
    return tuple(_WORD.findall(_upper(name)))
