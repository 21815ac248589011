"""The console through Flask's test client, used as a browser without JavaScript uses it."""

import re
from html import unescape
from types import SimpleNamespace

import pytest
from jinja2 import MemcachedBytecodeCache
from werkzeug.security import generate_password_hash

from closeout.services.users import add_person, get_person, list_people, set_preferences
from closeout.store import Actor
from closeout.store.tables.services import Role

PASSWORD = "correct horse battery"
NAMES = {"viewer": "vera", "operator": "otto", "admin": "ada"}

# The hash names its own cost, and a low one keeps hundreds of logins quick.
_HASH = generate_password_hash(PASSWORD, "scrypt:1024:8:1")
# Each test makes its own application, which would compile every template again.
_compiled = {}
_COMPILED_TEMPLATES = MemcachedBytecodeCache(SimpleNamespace(get=_compiled.get, set=_compiled.__setitem__))

on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"])


def add_staff(world, role="admin", language=None, timezone=None):
    """Make sure that the person with this role exists, and return their name."""
    name = NAMES[role]
    with world.store.write(Actor.system("setup")) as tx:
        if name not in [person.name for person in list_people(tx)]:
            add_person(tx, name, Role(role), _HASH)
        set_preferences(tx, get_person(tx, name), language=language, timezone=timezone, theme=None)
    return name


def sign_in(world, role="admin", **preferences):
    console = Console(world)
    assert console.log_in(add_staff(world, role, **preferences)).path == "/"
    return console


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


class Page:
    def __init__(self, response):
        self.response = response
        self.status, self.headers, self.data = response.status_code, response.headers, response.data
        self.path = response.request.path
        self.html = response.data.decode(errors="replace")

    @property
    def words(self):
        """The text, with no markup and single spaces."""
        return text_of(self.html)

    def field(self, name):
        return unescape(re.search(rf'name="{name}" value="([^"]*)"', self.html)[1])

    @property
    def rows(self):
        """The text of each row in the page's tables."""
        rows = re.findall(r"<tr\b.*?</tr>", self.html, re.DOTALL)
        return [text_of(row) for row in rows if "<td" in row]

    def link(self, rel):
        found = re.search(rf'rel="{rel}" href="([^"]*)"', self.html)
        return found and unescape(found[1])


class Console:
    def __init__(self, world):
        world.app.jinja_env.bytecode_cache = _COMPILED_TEMPLATES
        self.client = world.app.test_client()
        self.token = None

    def log_in(self, name, password=PASSWORD, **fields):
        self.get("/login")
        return self.post("/login", username=name, password=password, **fields)

    def get(self, path, **headers):
        return self._read(self.client.get(path, headers=headers, follow_redirects=True))

    def post(self, path, /, headers=None, **fields):
        fields = {"csrf_token": self.token, **fields}
        return self._read(self.client.post(path, data=fields, headers=headers, follow_redirects=True))

    def _read(self, response):
        page = Page(response)
        if 'name="csrf_token"' in page.html:
            self.token = page.field("csrf_token")
        return page
