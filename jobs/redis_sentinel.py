"""A Redis client that asks Sentinel for the master each time that it connects."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from redis import Redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^@/]*@)?(?P<sentinels>[^@/]+)/(?P<master>[^@/?]+)"
    r"(?P<database>/\d*)?(?:\?(?P<query>.*))?"
)
_ADDRESS = re.compile(r"(?:(?P<name>[\w.-]+)|\[(?P<ipv6>[0-9a-fA-F:]+)\])(?::(?P<port>\d{1,5}))?", re.ASCII)
_DEFAULT_PORT = 26379
# A Sentinel answers from memory. One that takes longer is passed over for the next.
_TIMEOUT_SECONDS = 1


def is_sentinel_url(url: str) -> bool:
    return url.partition("://")[0].endswith("+sentinel")


def client_from_sentinel_url(url: str, **options: Any) -> Redis:
    """Return a client for redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/MASTER/DB, or raise ValueError.

    The login and the query are the master's, as in any Redis URL, except `sentinel_username` and `sentinel_password`.
    """
    if not (parts := _URL.fullmatch(url)):
        raise ValueError("not a Sentinel URL")
    query = parts["query"] or ""
    given = parse_url(f"redis://{parts['login'] or ''}{parts['database'] or ''}?{query}")
    for_master = options | {name: value for name, value in given.items() if not name.startswith("sentinel_")}
    for_master["ssl"] = parts["scheme"] == "rediss"
    for_sentinels = {
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
        "retry": Retry(NoBackoff(), 1),
        "protocol": 2,
        **{name: value for name, value in for_master.items() if name.startswith("ssl")},
        **{name.removeprefix("sentinel_"): value for name, value in parse_qsl(query) if name.startswith("sentinel_")},
    }
    sentinel = Sentinel(list(map(_address, parts["sentinels"].split(","))), sentinel_kwargs=for_sentinels)
    client: Redis = sentinel.master_for(unquote(parts["master"]), **for_master)
    return client


def _address(text: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(text)):
        raise ValueError("not HOST:PORT")
    return found["name"] or found["ipv6"], int(found["port"] or _DEFAULT_PORT)
