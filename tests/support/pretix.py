"""The real pretix, on SQLite and loopback. It runs in a virtual environment of its own, kept in `.cache/`.

Its periodic tasks, among them its own expiry, its update check and its exchange rates, are never run, and it sends no
mail.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.servers import Server, request_once

VERSION = "2026.10.1"
CACHE = Path(__file__).parents[2] / ".cache" / f"pretix-{VERSION}"
PYTHON = CACHE / "venv" / "bin" / "python"
MIGRATED = CACHE / "migrated.sqlite3"
ORGANIZER, TOKEN = "bigevents", "token-of-the-tests"

CONFIG = "[pretix]\nurl = http://127.0.0.1\ndatadir = {}\necb_rates = off\n"
SETTINGS = "from pretix.settings import *\nEMAIL_BACKEND = 'django.core.mail.backends.dummy.EmailBackend'\n"
# The API cannot make an organizer or its first token.
FIRST_ACCOUNT = f"""
from django_scopes import scopes_disabled
from pretix.base.models import Organizer
from pretix.base.settings import GlobalSettingsObject

GlobalSettingsObject().settings.update_check_perform = False
with scopes_disabled():
    organizer = Organizer.objects.create(name="Big Events", slug="{ORGANIZER}")
    team = organizer.teams.create(all_events=True, all_event_permissions=True, all_organizer_permissions=True)
    team.tokens.create(name="Closeout", token="{TOKEN}")
"""
SERVE = """
from pathlib import Path
from wsgiref.simple_server import make_server
from pretix.wsgi import application

server = make_server("127.0.0.1", 0, application)
Path("port").write_text(f"{server.server_port}\\n")
server.serve_forever()
"""


def _environment(folder):
    """Write pretix's settings into its data folder, and return the variables that lead to them."""
    (folder / "pretix.cfg").write_text(CONFIG.format(folder))
    (folder / "quiet_settings.py").write_text(SETTINGS)
    own = {"PRETIX_CONFIG_FILE": str(folder / "pretix.cfg"), "DJANGO_SETTINGS_MODULE": "quiet_settings"}
    return own | {"PYTHONPATH": str(folder), "PATH": os.environ["PATH"], "HOME": str(folder)}


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]


def install():
    """Install pretix and migrate its database, unless an earlier run has got to the end of that."""
    if MIGRATED.exists():
        return
    _run(sys.executable, "-m", "venv", CACHE / "venv")
    _run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", f"pretix=={VERSION}")
    data = CACHE / "data"
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()
    for arguments in (["migrate"], ["shell", "--command", FIRST_ACCOUNT]):
        _run(PYTHON, "-m", "pretix", *arguments, cwd=data, env=_environment(data))
    (data / "db.sqlite3").rename(MIGRATED)


class PretixServer(Server):
    def __init__(self):
        install()
        super().__init__()
        self.database = shutil.copy(MIGRATED, self.folder / "db.sqlite3")
        self.popen_arguments = {"env": _environment(self.folder)}

    def command(self):
        return [PYTHON, "-c", SERVE]

    def is_ready(self):
        written = self.folder / "port"
        if is_bound := written.exists() and written.read_text().endswith("\n"):
            self.port = int(written.read_text())
        return is_bound

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def api(self, path, method="GET", **body):
        url = f"{self.url}/api/v1/organizers/{ORGANIZER}/{path}/"
        answer = request_once(method, url, json=body or None, headers={"Authorization": f"Token {TOKEN}"})
        assert answer.status < 300, answer.data.decode()[:2000]
        return answer.json()
