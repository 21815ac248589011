import re
from functools import cache
from html import unescape
from io import BytesIO

import pytest
from babel.messages.pofile import read_po

from closeout.language import CATALOGUES, LANGUAGES, translator
from tests.support.messages import literal_markup, messages, templates

OTHER_LANGUAGES = [language for language in LANGUAGES if language != "en"]
# Names and keys, which read alike in every language.
UNTRANSLATED_WORDS = {"Closeout", "closeout", "Esc", "API", "CSV", "HTML", "JSON", "Excel", "SHA"}


@cache
def catalogue(language):
    files = [read_po(BytesIO(path.read_bytes())) for path in (CATALOGUES / language).glob("*.po")]
    return {entry.id: entry.string for file in files for entry in file if entry.id and entry.string}


@pytest.fixture(scope="module")
def found():
    return messages()


def test_messages_are_found_in_templates_labels_and_refusals(found):
    assert {"Log in", "Refund due", "There is no order %(order_no)r.", "%(count)s orders are overdue"} <= set(found)


@pytest.mark.parametrize("language", OTHER_LANGUAGES)
def test_every_message_is_translated(found, language):
    assert [f"{min(files)}: {message}" for message, files in found.items() if message not in catalogue(language)] == []


@pytest.mark.parametrize("language", OTHER_LANGUAGES)
def test_a_translation_has_the_same_places_as_its_message(language):
    def names(text):
        return set(re.findall(r"%\((\w+)\)", text))

    assert [
        message for message, translation in catalogue(language).items() if names(message) != names(translation)
    ] == []


@pytest.mark.parametrize("language", OTHER_LANGUAGES)
def test_no_translation_has_a_percent_sign_that_would_break_its_page(language):
    assert [text for text in catalogue(language).values() if "%" in re.sub(r"%%|%\(\w+\)[a-z]", "", text)] == []


def test_a_message_without_a_translation_stays_as_it_is():
    translate = translator("zh_CN")
    assert [translate(text) for text in ("There is no case %(case)s.", "Tea", "")] == [
        "工单 %(case)s 不存在。",
        "Tea",
        "",
    ]


def test_no_template_has_words_outside_gettext():
    def words(template):
        markup = re.sub(r"<(style|code|pre)\b.*?</\1>", " ", literal_markup(template), flags=re.DOTALL)
        labels = re.findall(r'\b(?:aria-label|placeholder|title|alt)="([^"]*)"', markup)
        text = unescape(" ".join([re.sub(r"<[^>]*>", " ", markup), *labels]))
        return set(re.findall(r"[A-Za-z]{3,}", text)) - UNTRANSLATED_WORDS

    assert {path: bare for path, template in templates().items() if (bare := words(template))} == {}
