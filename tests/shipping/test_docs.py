"""What the manual's prose names exists. test_snippets.py runs its blocks of code."""

import re
import tomllib
from typing import get_args

import click
import pytest
from markdown_it import MarkdownIt

from closeout.gateways import GATEWAYS
from closeout.settings import Settings
from closeout.settings.fields import Section
from tests.support.manual import PAGES, ROOT
from webapp.cli import main

SETTINGS_PAGE = ROOT / "docs/settings.md"


def model_in(annotation):
    """Return the settings model that a field holds, alone or in a dict, or None for a plain value."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)


SECTIONS = {name: model for name, field in Settings.model_fields.items() if (model := model_in(field.annotation))}


def parts_by_anchor(text):
    """Return the text under each heading, with its subheadings. The empty anchor is the whole page."""
    tokens, lines = MarkdownIt().parse(text), text.splitlines()
    headings = [
        (token.tag, token.map[0], tokens[place + 1].content)
        for place, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    parts = {"": text}
    for tag, start, title in headings:
        end = next((line for other, line, _ in headings if line > start and other <= tag), None)
        parts[re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")] = "\n".join(lines[start:end])
    return parts


def text_behind(link, page):
    file, _, anchor = link.partition("#")
    return parts_by_anchor(PAGES[(page.parent / file).resolve() if file else page]).get(anchor)


def keys_shown(text, section):
    """Return the keys shown as `key`, `key = …` or `section.key`, or set in that section of a TOML block."""
    keys = set()
    for token in MarkdownIt().parse(text):
        spans = (child.content for child in token.children or () if child.type == "code_inline")
        keys |= {found[1] for span in spans if (found := re.fullmatch(rf"(?:{section}\.)?(\w+)(?: = .+)?", span))}
        if token.info == "toml" and (table := tomllib.loads(token.content).get(section)):
            is_named = Settings.model_fields[section].annotation is not SECTIONS[section]  # as in [accounts.NAME]
            keys.update(*(table.values() if is_named else [table]))
    return keys


def test_every_command_and_flag_that_the_manual_names_exists():
    for path, text in PAGES.items():
        for line in re.findall(r"(?m)(?:^|`|\$\()closeout ([a-z][^`\n#|)]*)", text):
            command, words = main, line.split()
            while isinstance(command, click.Group) and words and words[0][0].isalpha():
                command = command.get_command(click.Context(main), words.pop(0))
                assert command, f"{path.name}: closeout {line}"
            known = {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
            assert set(re.findall(r"(?<![\w-])--[a-z-]+", line)) <= known, f"{path.name}: closeout {line}"
        for target in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", text):
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), f"{path.name}: make {target}"


def test_every_top_level_setting_has_a_row_on_the_settings_page():
    first_cells = re.findall(r"(?m)^\| (.+?) \|", PAGES[SETTINGS_PAGE])
    shown = {key.removeprefix("CLOSEOUT_").lower() for key in keys_shown(" ".join(first_cells), "")}
    assert Settings.model_fields.keys() - SECTIONS.keys() - shown == set()


@pytest.mark.parametrize("section", SECTIONS)
def test_every_key_of_a_section_is_shown_where_the_settings_page_points(section):
    (row,) = re.findall(rf"(?m)^\| `\[{section}(?:\.NAME)?\]` .*", PAGES[SETTINGS_PAGE])
    text = "\n\n".join(text_behind(link, SETTINGS_PAGE) for link in re.findall(r"\]\((.+?)\)", row))
    models = [SECTIONS[section], *(GATEWAYS.values() if section == "accounts" else ())]
    keys = {field.alias or key for model in models for key, field in model.model_fields.items()}
    assert keys - keys_shown(text, section) == set()


def test_a_key_is_not_shown_by_a_plain_word_or_by_another_sections_key():
    text = 'The host, `web.port`, `sender` and `smtp.timeout = "1s"`.\n\n```toml\n[web]\nhost = "a"\n```'
    assert keys_shown(text, "smtp") == {"sender", "timeout"}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_to_a_file_and_to_its_heading(path):
    links = re.findall(r"\]\((?!https?:)([^)]+)", PAGES[path])
    assert [link for link in links if not (path.parent / link.partition("#")[0]).exists()] == []
    assert [link for link in links if "#" in link and text_behind(link, path) is None] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_path_in_the_repository_that_a_page_names_exists(path):
    named = re.findall(r"`((?:bench|closeout|deploy|examples|jobs|tests|webapp)/[\w./-]*)`", PAGES[path])
    assert [name for name in named if not re.search("NAME|NNNN", name) and not (ROOT / name).exists()] == []
