"""Turns text into the terms that search matches, the same way for both databases.

`terms_in` is part of the stored format: erasure finds a text's index entries by working out its terms
again. That is why the stemmer is Porter's original, which no longer changes.
"""

import re
import unicodedata
from functools import lru_cache

from Stemmer import Stemmer

_LONGEST_WORD = 40
_ASCII_GAPS = str.maketrans({chr(code): " " for code in range(128) if not chr(code).isalnum()})
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
_WHOLE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, where spaces do not mark off words.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc"
    "\u3400-\u9fff\U00020000-\U0003ffff\uac00-\ud7a3"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not letters to `\w`
_RUNS = f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_INDIC}])+)"  # slow to compile, so that waits for its use
_COMMON = """
    a about after all also am an and any are as at be because been before being both but by can could d did do
    does doing during each for from had has have having he her here hers him his how i if in into is it its
    just ll m me might more most my no nor not of off on once only or other our out over re s same she should
    so some such t than that the their them then there these they this those to too until up us ve very was we
    were what when where which while who whom whose why will with would you your
"""
_STOP_WORDS = frozenset(_COMMON.split())
_stem_word = Stemmer("porter", 0).stemWord


def terms_in(text: str) -> list[str]:
    """A text's distinct words, without case, accents or English endings. Unspaced scripts give each
    character and each pair of neighbours."""
    return _stems(_words(text))


def terms_asked(query: str) -> list[str]:
    """A query's terms in order, without the commonest English words unless it has no others."""
    words = _words(query)
    return _stems([word for word in words if word not in _STOP_WORDS] or words)


def _stems(words: list[str]) -> list[str]:
    return list(dict.fromkeys(map(_stem, words)))


def _words(text: str) -> list[str]:
    if text.isascii():
        return text.lower().translate(_ASCII_GAPS).split()
    folded = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_WHOLE_LETTERS)
    words: list[str] = []
    for unspaced, word in re.findall(_RUNS, unicodedata.normalize("NFC", folded)):
        words += [word] if word else [*map(str.__add__, unspaced, unspaced[1:]), *unspaced]
    return words


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    word = word[:_LONGEST_WORD]
    return _stem_word(word) if len(word) > 2 else word
