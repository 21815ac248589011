"""MySQL 8 and MariaDB servers on free loopback ports."""

import getpass
import subprocess
import uuid
from pathlib import Path

import pymysql
import pytest

from tests.support.servers import Server, program

PASSWORD = "s3cret-of-the-shop"
# Values of the fixture `kind`. MySQL takes long to start, so it is in the slow suite.
MYSQL_KINDS = ["mariadb", pytest.param("mysql", marks=pytest.mark.slow)]

# Not from PATH, where `mysqld` is often MariaDB's.
_MYSQLD = Path(__file__).parents[2] / ".cache" / "mysql" / "bin" / "mysqld"
_USERS = f"""\
CREATE USER IF NOT EXISTS shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
GRANT ALL ON *.* TO shop@'127.0.0.1';
"""


class _ShopServer(Server):
    """Its user `shop` may do anything, so that only Closeout's own care keeps it from writing."""

    def __init__(self, server, installer, *options):
        """`installer` is the program that makes the data folder, and its own arguments."""
        super().__init__()
        self.program = server
        quick = ["--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--skip-name-resolve"]
        own = [f"--user={getpass.getuser()}", f"--datadir={self.folder / 'data'}"]
        self.options = ["--no-defaults", *own, *quick, *options]
        subprocess.run([installer[0], *self.options, *installer[1:]], cwd=self.folder, check=True, capture_output=True)
        (self.folder / "users.sql").write_text(_USERS)

    def command(self):
        network = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.folder / 'socket'}"]
        first = [f"--init-file={self.folder / 'users.sql'}", "--character-set-server=utf8mb4"]
        return [self.program, *self.options, *network, *first]

    def url(self, database, password=PASSWORD):
        return f"mysql+pymysql://shop:{password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        where = {"host": "127.0.0.1", "port": self.port, "database": database}
        return pymysql.connect(user="shop", password=PASSWORD, autocommit=True, **where)

    def is_ready(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with self.connect() as conn:
            conn.query(f"CREATE DATABASE {name}")
        return name


class MariaDbServer(_ShopServer):
    def __init__(self):
        installer = [program("mariadb-install-db"), "--skip-test-db"]
        super().__init__(program("mariadbd"), installer, "--innodb-log-file-size=8M")


class MySqlServer(_ShopServer):
    def __init__(self):
        if not _MYSQLD.exists():
            pytest.skip("MySQL 8 is not installed: `make mysql` installs it")
        # The X Protocol would listen on every interface.
        unused = ["--loose-mysqlx=OFF", "--skip-log-bin", "--performance-schema=OFF"]
        super().__init__(_MYSQLD, [_MYSQLD, "--initialize-insecure"], "--innodb-redo-log-capacity=8M", *unused)
