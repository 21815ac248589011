"""The base class of each gateway's account: its keys in `[accounts.NAME]`, its id formats, and opening its client."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from closeout.gateways.protocol import Gateway
from closeout.movements import IdKind
from closeout.settings import Settings
from closeout.settings.accounts import Account, number_as_text, require_keys
from closeout.settings.fields import Secret


def _fits_a_header(key: SecretStr) -> SecretStr:
    text = key.get_secret_value()
    if not (text.isascii() and text.isprintable()) or " " in text:
        raise ValueError("it holds a space, a line break or a character that no key has")
    return key


# Merchant numbers are all digits, so people leave the quotes off.
IssuedId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$"), BeforeValidator(number_as_text)]
Token = Annotated[Secret, AfterValidator(_fits_a_header)]


class GatewayAccount(Account):
    """The settings of one gateway account. A subclass adds its keys as fields; one with no default is required."""

    # The formats of the gateway's transaction ids. Without them, two payments of one amount may count as one.
    id_kinds: ClassVar[tuple[IdKind, ...]]
    # The keys that decide which merchant a query is about. List them if the gateway also answers "not found" for
    # another merchant's payments: that answer then closes no order until the merchant is proved.
    # Changing the list voids the stored proofs.
    merchant_keys: ClassVar[tuple[str, ...]]
    # Whether a statement is expected for every day, fetched or uploaded.
    has_statements: ClassVar[bool]
    # Whether its answers can report an authorisation. If so, it is asked before an unpaid order is refused shipping.
    authorises: ClassVar[bool] = False

    @abstractmethod
    def open(self, settings: Settings) -> Gateway:
        """Return the client. Import it inside this method, so that commands which call no gateway start faster."""

    def trade_of(self, reference: str) -> str:
        """Return the reference of the trade that the gateway shuts for this attempt. Attempts may share a trade."""
        return reference

    def payment_url(self, ids: Collection[str]) -> str | None:
        """Return the address of the gateway's own page for the payment with these ids, if it has such pages."""
        return None

    @property
    def notifications_prove_merchant(self) -> bool:
        """Whether a signed notification shows which merchant the account's queries are about."""
        return True

    @model_validator(mode="after")
    def _no_required_key_is_empty(self) -> Self:
        require_keys(type(self), dict(self))  # an "env:" or "file:" value may have resolved to empty text
        return self
