"""The Dockerfile's own steps, carried out in a clean root, and the main job in what they leave."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.dockerfile import build
from tests.support.installation import descendants
from tests.support.namespace import isolated
from tests.support.servers import program, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
CALL_API = """
import sys, urllib.request as r
url, token, body = sys.argv[1:]
headers = {"Authorization": "Bearer " + token, "Content-Type": "application/json"}
print(r.urlopen(r.Request(url, body.encode() or None, headers)).read().decode())
"""


@pytest.fixture
def image(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can install packages into a root of their own")
    # In memory, since writing and removing so many files on a disk would take most of the time.
    stages = tmp_path / "stages"
    stages.mkdir()
    subprocess.run([program("mount"), "-t", "tmpfs", "-o", "size=2g", "stages", stages], check=True)
    try:
        yield build(ROOT, stages)
    finally:
        subprocess.run([program("umount"), "--lazy", stages], check=True)


def test_the_image_is_healthy_closes_an_order_and_stops_cleanly(image, tmp_path):
    log = tmp_path / "container.log"
    # It listens on every interface, so it gets a network of its own.
    start = isolated(*image.as_container(*image.command_of("ENTRYPOINT"), *image.command_of("CMD")))
    with log.open("w") as output:
        container = subprocess.Popen(start, stdout=output, stderr=output)

    def first_process():
        assert container.poll() is None, log.read_text()
        found = descendants(container.pid).items()
        return next((pid for pid, command in found if command.startswith("/opt/closeout/bin/python")), None)

    def execute(*command):
        """As `docker exec` does."""
        enter = [program("nsenter"), f"--target={pid}", "--net"]
        return subprocess.run([*enter, *image.inside(*command)], capture_output=True, text=True)

    def api(path, body=None):
        url = f"http://127.0.0.1:{image.declared['EXPOSE']}/api/v1{path}"
        done = execute("python", "-c", CALL_API, url, token, json.dumps(body) if body else "")
        assert done.returncode == 0, done.stderr + log.read_text()
        return json.loads(done.stdout)

    try:
        pid = wait_for(first_process)
        # Docker hands a host's proxy to every container, and the health check must not ask that for this one.
        image.environ["http_proxy"] = "http://127.0.0.1:1"
        wait_for(lambda: first_process() and execute(*image.command_of("HEALTHCHECK")).returncode == 0, 90, "health")
        del image.environ["http_proxy"]
        token = execute("closeout", "token", "create", "shop").stdout.strip()

        api("/orders", {"order_no": "A1", "amount_minor": 1000, "currency": "CNY", "timeout_seconds": 1})
        wait_for(lambda: api("/orders/A1")["state"] == "closed", 60, "A1 to close")

        assert any("redis-server" in command for command in descendants(pid).values())
        assert (image.root / image.declared["VOLUME"].lstrip("/") / "closeout.db").stat().st_uid != 0
        assert execute("python", "-c", "import pika, psycopg, pymysql").returncode == 0
        os.kill(pid, signal.SIGTERM)
        assert container.wait(30) == 0
        assert "level=error" not in log.read_text()
    finally:
        container.kill()
        container.wait()
