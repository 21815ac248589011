"""Money is a whole number of minor units and an ISO 4217 currency: 1999 is 19.99 USD but 1999 JPY."""

from decimal import Decimal

from closeout.errors import Invalid

MAX_MINOR = 2**63 - 1

# ISO 4217's own minor units, with recently withdrawn codes for old statements. CLDR, and so Babel, gives the digits
# that people write instead, which differ for IQD, RSD and a dozen more: amounts would be out by a factor of 100.
_CODES_BY_DIGITS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    2: """AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BMD BND BOB BOV BRL BSD BTN BWP BYN BZD CAD CDF CHE
        CHF CHW CNY COP COU CRC CUC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD HKD
        HNL HRK HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP
        MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR
        SDG SEK SGD SHP SLE SLL SOS SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD USN UYU UZS VED
        VES WST XAD XCD XCG YER ZAR ZMW ZWG ZWL""",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
DIGITS = {code: digits for digits, codes in _CODES_BY_DIGITS.items() for code in codes.split()}


def currency_code(text: str) -> str:
    """Return the currency's upper-case ISO 4217 code. Refuse an unknown one."""
    code = text.strip().upper()
    if code not in DIGITS:
        raise Invalid(
            "unknown_currency", "%(value)r is not an ISO 4217 currency code, such as CNY or USD.", value=text[:40]
        )
    return code


def to_minor(major: Decimal, currency: str) -> int:
    """Convert a signed amount to minor units exactly. Refuse one that would need rounding."""
    if not major.is_finite() or major.adjusted() > 19 or abs(minor := major.scaleb(DIGITS[currency])) > MAX_MINOR:
        raise Invalid("amount_too_large", "The amount %(value)s is too large.", value=str(major)[:40])
    if minor != minor.to_integral_value():
        raise Invalid(
            "amount_too_precise",
            "The amount %(value)s has more decimals than %(currency)s, which has %(digits)s.",
            value=str(major)[:40],
            currency=currency,
            digits=DIGITS[currency],
        )
    return int(minor)


def to_major(amount_minor: int, currency: str) -> Decimal:
    return Decimal(amount_minor).scaleb(-DIGITS[currency])


def format_money(amount_minor: int, currency: str) -> str:
    """Format an amount like "1,234.50 CNY"."""
    return f"{to_major(amount_minor, currency):,f} {currency}"
