"""A shop's MySQL or MariaDB database."""

import math
import ssl
from datetime import timedelta

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import conversions
from sqlalchemy import URL
from sqlalchemy.dialects.mysql.pymysql import dialect

from closeout.clock import MILLISECOND
from closeout.shop.sources.databases.protocol import CONNECT_SECONDS, GRACE_SECONDS, DriverError, QueryResult

_AS_TEXT = (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP, FIELD_TYPE.DATE, FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL)
_CONVERSIONS = {kind: convert for kind, convert in conversions.items() if kind not in _AS_TEXT}
_TIMED_OUT = (1205, 1969, 3024)  # waiting for a lock; MariaDB's time-out; MySQL's
# A page can end on a zero date, so the next page's query must be allowed to contain one.
_ZERO_DATES = "sql_mode = REPLACE(REPLACE(@@sql_mode, 'NO_ZERO_DATE', ''), 'NO_ZERO_IN_DATE', '')"


class _Connection(pymysql.Connection):
    def _create_ssl_ctx(self, options: object) -> object:
        """With no TLS option PyMySQL checks no certificate, yet would load every authority: 40 ms on each poll."""
        if options:
            return super()._create_ssl_ctx(options)  # type: ignore[misc]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class MySqlSource:
    quote = "`"
    skipped = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
    comment = r"--(?=\s|$)[^\n]*|#[^\n]*|/\*.*?\*/"

    def __init__(self, url: URL, timeout: timedelta) -> None:
        seconds = math.ceil(timeout.total_seconds())
        try:
            given = dialect().create_connect_args(url)[1]
            limits = {"connect_timeout": CONNECT_SECONDS, "read_timeout": seconds + GRACE_SECONDS}
            fixed = {"autocommit": True, "conv": _CONVERSIONS, "local_infile": False, "client_flag": 0}
            self._conn = _Connection(**{"charset": "utf8mb4", **limits, **given, **fixed})
        except (pymysql.Error, OSError, RuntimeError, TypeError, ValueError) as error:
            raise DriverError(_message(error)) from None
        try:
            is_mariadb = "mariadb" in str(self.select("SELECT VERSION()").rows[0][0]).lower()
            limit = (
                f"max_statement_time = {seconds}" if is_mariadb else f"max_execution_time = {timeout // MILLISECOND}"
            )
            self.select("SET SESSION TRANSACTION READ ONLY")
            self.select(f"SET SESSION {limit}, lock_wait_timeout = {seconds}, {_ZERO_DATES}")
        except DriverError:
            self.close()
            raise

    def select(self, sql: str) -> QueryResult:
        try:
            with self._conn.cursor() as cursor:
                cursor.execute(sql)
                return QueryResult([column[0] for column in cursor.description or ()], list(cursor.fetchall()))
        except (pymysql.Error, UnicodeError) as error:
            raise DriverError(_message(error), timed_out=error.args[0] in _TIMED_OUT) from None

    def literal(self, value: str) -> str:
        return str(self._conn.escape(value))

    def spellings(self, order_no: str) -> list[str]:
        return [self.literal(order_no)]

    def scans_whole_table(self, sql: str) -> bool:
        plan = self.select(f"EXPLAIN {sql}")
        steps = [dict(zip(plan.columns, row, strict=True)) for row in plan.rows]
        # A table that is still small is scanned whatever its indexes, so one that could be used is enough.
        return any(
            step["type"] in ("ALL", "index") and not step["possible_keys"] and not str(step["table"]).startswith("<")
            for step in steps
        )

    def close(self) -> None:
        if self._conn.open:
            self._conn.close()


def _message(error: Exception) -> str:
    return str(error.args[-1] if isinstance(error, pymysql.Error) and error.args else error)
