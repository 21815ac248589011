"""PayPal's activity download and monthly statement, in five languages, and its settlement report."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from closeout.errors import Refusal
from closeout.movements import BalanceKind, IdKind, Kind
from closeout.statements.formats.other_rows import read_row
from closeout.statements.formats.paypal_settlement import INCOMING, SETTLEMENT, SettlementReport, settled
from closeout.statements.formats.reader import FormatReader, Meaning, Vocabulary, derived_id, distinct, printable
from closeout.statements.lines import Line
from closeout.statements.tables import columns
from closeout.statements.tables.fees import Fees
from closeout.statements.tables.grid import Row
from closeout.statements.tables.headers import Header, Layout, plain_spelling, spellings
from closeout.statements.tables.table import Table

_GROSS = "Gross|Bruto|Brutto|Avant commission|Brut|Lordo"
_AMOUNT = "Amount|Importe|Betrag|Montant|Importo"
_COLUMNS = {
    "order_no": "Invoice Number|Invoice ID|Id. de factura|Número de factura|Rechnungsnummer|Numéro de facture"
    "|N° ordine commerciante|Numero fattura"
    "|Custom Number|Número personalizado|Zollnummer|Numéro de client|Numero personalizzato",
    "payment_id": "Transaction ID|Id. de transacción|Transaktionscode|Numéro de transaction|Codice transazione",
    "currency": "Currency|Divisa|Währung|Devise|Valuta",
    "parent_id": "Reference Txn ID|Id. de referencia de trans.|Zugehöriger Transaktionscode"
    "|Numéro de la transaction de référence|Codice transazione di riferimento",
    "date": "Date|Fecha|Datum|Data",
    "clock": "Time|Hora|Uhrzeit|Heure|Orario|Ora",
    "zone": "Time Zone|Zona horaria|Zeitzone|Fuseau horaire|Fuso orario",
    "event": "Type|Tipo|Typ|Description|Descripción|Beschreibung|Descrizione",
    "state": "Status|Estado|État|Stato",
    "gross": _GROSS,
    "fee": "Fee|Comisión|Gebühr|Entgelt|Commission|Tariffa",  # negative where it is charged
    "net": "Net|Neto|Netto",
    "balance": "Balance|Saldo|Guthaben|Solde",
    "impact": "Balance Impact|Repercusiones en el saldo|Auswirkung auf Guthaben|Impact sur le solde|Impatto sul saldo",
    "own": "From Email Address|Receipt ID|Absender E-Mail-Adresse|Empfangsnummer|Codice ricevuta",
}

_SALES = (
    "Express Checkout Payment|Website Payment|General Payment|Subscription Payment|Mobile Payment|Payment Received"
    "|Express Checkout Payment Received|Web Accept Payment Received|Recurring Payment Received"
    "|Shopping Cart Payment Received|PreApproved Payment Bill User Payment|Donation Payment|eBay Auction Payment"
    "|Direct Credit Card Payment|Virtual Terminal Payment|PayPal Here Payment"
    "|Pago estándar|Pago general|Pago exprés|Pago con Pago exprés|Pago en sitio web|Pago de suscripción|Pago móvil"
    "|PayPal Express-Zahlung|Express-Zahlung|Website-Zahlung|Allgemeine Zahlung|Abonnementzahlung|Handyzahlung"
    "|Zahlung im Einzugsverfahren mit Zahlungsrechnung|Spendenzahlung|eBay-Auktionszahlung"
    "|Paiement Express Checkout|Paiement sur site marchand|Paiement sur site|Paiement standard|Paiement général"
    "|Paiement d'abonnement|Paiement mobile"
    "|Pagamento Express Checkout|Pagamento su sito web|Pagamento generico|Pagamento abbonamento"
    "|Pagamento da cellulare|Pagamento preautorizzato utenza|Pagamento donazione|Pagamento asta eBay"
)
_BALANCE = {
    BalanceKind.FEE: "Chargeback Fee|Dispute Fee|Fee Reversal|Fee Refund|Payment Fee|Partner Fee|Konfliktgebühr",
    BalanceKind.PAYOUT: "General Withdrawal|User Initiated Withdrawal|Auto-sweep|Withdraw Funds to Bank Account"
    "|Retirada general|Retirada iniciada por el usuario|Allgemeine Abbuchung|Von Nutzer eingeleitete Abbuchung"
    "|Virement standard|Prelievo generico|Trasferimento avviato dall'utente",
    BalanceKind.PAYOUT_REVERSAL: "Reversal of ACH Withdrawal Transaction",
    # Conversions and top-ups
    BalanceKind.OTHER: "General Currency Conversion|User Initiated Currency Conversion|Currency Conversion"
    "|Conversion to Cover Negative Balance|Bank Deposit to PP Account|Add Funds from a Bank Account"
    "|Charge From Debit Card|Charge From Credit Card|General Credit Card Deposit|General Card Deposit"
    "|General Credit Card Withdrawal|General Card Withdrawal|Credit Card Deposit for Negative PayPal Account Balance"
    "|Reversal of ACH Deposit|General Account Correction|General Buyer Credit Payment"
    "|PayPal Buyer Credit Payment Funding|BML Credit - Transfer from BML|General Incentive/Certificate Redemption"
    # The shop's spending and bonuses
    "|Recurring Payment Sent|Payment Sent|Express Checkout Payment Sent|Web Accept Payment Sent|Postage Payment"
    "|Shopping Cart Payment Sent|Preapproved Payment Sent|Mass Pay Payment|General PayPal Debit Card Transaction"
    "|Debit Card Purchase|Non Reference Credit Payment|Debit Card Cash Back Bonus|General Bonus"
    "|Tax collected by partner"
    # The other languages
    "|Conversión de divisas general|Allgemeine Währungsumrechnung|Währungsumrechnung durch Nutzer"
    "|Bankgutschrift auf PayPal-Konto|Allgemeine Gutschrift auf Kreditkarte|Allgemeine Abbuchung von Kreditkarte"
    "|Rückbuchung von ACH-Gutschrift|Allgemeine interne Kontobewegung"
    "|ACH-Überweisung als Zahlungsquelle für Ausgleich von Kontoguthaben|Conversion de devise standard"
    "|Conversione di valuta generica|Bonifico bancario sul conto PayPal|Versamento generico con carta"
    "|Prelievo generico con carta|Pagamento cumulativo|Imposte riscosse dal partner"
    "|Riscatto incentivo/certificato generico|Pagamento con credito acquirenti PayPal"
    "|Pagamento credito acquirenti generico",
}
# Holds, authorisations and notes. Money on hold is still the shop's.
_NO_MONEY = (
    "Payment Hold|Payment Release|Reserve Hold|Reserve Release|General Hold|General Hold Release|Temporary Hold"
    "|General Account Hold|Reversal of General Account Hold|Account Hold for Open Authorization"
    "|Account Hold for ACH Deposit|Hold on Available Balance|Payment Review Hold|Payment Review Release"
    "|Hold on Balance for Dispute Investigation|Cancellation of Hold for Dispute Resolution"
    "|General Authorization|Authorization|ReAuthorization|Void of Authorization|Order"
    "|Shopping Cart Item|Invoice Sent|Invoice Received|Invoice Item|Request Sent|Request Received"
    "|Retención de pago|Allgemeine Autorisierung|Einbehaltung für offene Autorisierung"
    "|Rückbuchung allgemeiner Einbehaltung|Stornierung der Autorisierung|Guthabeneinbehaltung für Konfliktlösung"
    "|Aufhebung der Guthabeneinbehaltung für Konfliktlösung|Autorisation standard|Autorizzazione generica"
    "|Blocco conto per autorizzazione aperta|Storno di blocco conto generico|Blocco saldo per revisione contestazione"
    "|Annullamento blocco per risoluzione contestazione|Richiesta ricevuta"
)
_EVENTS = Vocabulary(
    {
        Kind.PAYMENT: f"{_SALES}|Pago recibido|Zahlung erhalten|Paiement reçu|Pagamento|Pagamento ricevuto",
        Kind.REFUND: "Payment Refund|Refund|Reembolso|Reembolso de pago|Reembolso del pago|Rückzahlung"
        "|Remboursement|Remboursement de paiement|Rimborso|Rimborso di pagamento",
        Kind.CHARGEBACK: "Chargeback|Devolución de cargo|Contracargo|Rückbuchung|Rejet de débit",
    },
    reversals={
        Kind.CHARGEBACK: "Payment Reversal|Storno di pagamento|Storno pagamento",
        Kind.CHARGEBACK_REVERSAL: "Chargeback Reversal",
    },
    balance=_BALANCE,
    other=_NO_MONEY,
)
_PENDING = "Pending|Unclaimed|Pendiente|Ausstehend|Offen|En attente|In sospeso"
_FAILED = (
    "Denied|Canceled|Cancelled|Failed|Expired|Denegado|Cancelado|Abgelehnt|Storniert|Refusé|Annulé|Rifiutata|Negata"
    "|Annullata|Scaduta"
)
# A payment that was refunded or reversed later still counts, because the refund or reversal has its own row.
_STATES = Vocabulary(
    {
        Kind.PAYMENT: "|Completed|Cleared|Refunded|Partially Refunded|Reversed|Completado|Reembolsado|Abgeschlossen"
        "|Zurückgezahlt|Terminé|Effectué|Remboursé|Completata|Completato|Rimborsata|Rimborsato|Stornata"
    },
    other=f"{_PENDING}|{_FAILED}",
)
_OWN_WORDS = spellings(
    "|".join(one for one in "|".join([_SALES, _NO_MONEY, *_BALANCE.values()]).split("|") if " " in one)
)


def _is_paypals(header: Header, rows: Sequence[Row]) -> bool:
    """Return whether a table has more of PayPal's than a date, a time, a type and an amount, which any till exports."""
    has_gross = any(plain_spelling(header.cells[at]) in spellings(_GROSS) for at in header.positions.get("gross", ()))
    return (
        any(field in header.positions for field in ("parent_id", "impact", "own"))
        or (has_gross and "zone" in header.positions)
        or not _OWN_WORDS.isdisjoint(map(plain_spelling, header.values("event", rows)))
    )


_NEEDED = ("date", "clock", "event", "gross")
ACTIVITY = Layout(
    "activity",
    _COLUMNS,
    (*_NEEDED, "payment_id"),
    amounts=("gross", "fee", "net", "balance"),
    times=("date",),
    confirmed_by=_is_paypals,
)
# People choose the columns, and old files and personal accounts have a bare Amount.
FEW_COLUMNS = replace(ACTIVITY, columns=_COLUMNS | {"gross": f"{_GROSS}|{_AMOUNT}"}, required=(*_NEEDED, "zone"))


class PayPalReader(FormatReader):
    format = "paypal"
    layouts = overlapping = (SETTLEMENT, ACTIVITY, FEW_COLUMNS)
    # The pattern excludes a prefix followed by a serial number: that is a shop's own id, never PayPal's.
    id_kinds = (IdKind("paypal", re.compile(r"(?![A-Z]{0,8}\d+$)[A-Z0-9]{17}", re.ASCII), (Kind.PAYMENT, Kind.REFUND)),)

    def __init__(self) -> None:
        super().__init__()
        self._settlement = SettlementReport(self)

    def lines(self, table: Table) -> Iterator[Line]:
        return self._settlement.lines(table) if table.layout is SETTLEMENT else self._activity(table)

    def _activity(self, table: Table) -> Iterator[Line]:
        event_of, event_name_of = _EVENTS.column(table, "event"), columns.text(table, "event")
        state_of = _STATES.column(table, "state") if table.has("state") else None
        impact_of, status_of = columns.text(table, "impact"), columns.text(table, "state")
        fee_of, net_of = Fees(table, "fee", sign=-1).read, Fees(table, "net").read
        order_of = columns.name(table, "order_no", free_text=True)
        id_of, parent_of = columns.name(table, "payment_id"), columns.name(table, "parent_id")
        currency_of, gross_of = columns.currency(table), columns.amount(table, "gross")
        times = columns.Times(table, "date", table.options.zone, clock="clock", zone_field="zone")

        def meaning_of(row: Row) -> Meaning:
            meaning = event_of(row)
            if impact_of(row).lower() in ("memo", "mémo", "promemoria"):  # the balance did not change
                return Meaning(None, printable(event_name_of(row)))
            if meaning.kind and state_of and (state := state_of(row)).kind is None:
                return Meaning(None, printable(f"{event_name_of(row)} ({state.raw_type})"), state.unknown)
            # The shop's own money leaves while it is still pending. If it failed after that, it has a reversal.
            if meaning.balance and not impact_of(row) and plain_spelling(status_of(row)) in spellings(_FAILED):
                return meaning._replace(balance=None)
            return meaning

        def line_of(row: Row, meaning: Meaning) -> Line:
            kind, raw_type, unknown, balance = meaning
            order_no, currency = order_of(row) or None, currency_of(row)
            gross = gross_of(row, currency)
            # The same words, with the money going the other way, are the shop's own purchases and their refunds.
            if kind and (gross > 0) != (kind in INCOMING):
                kind, raw_type, balance = None, printable(event_name_of(row)), BalanceKind.OTHER
            try:
                at_ms = times.read(row)
            except Refusal as refusal:
                if kind or balance not in (None, BalanceKind.OTHER) or refusal.code != "ambiguous_date":
                    raise
                at_ms = None  # a purchase or a note is not worth a question about its date
            self.zone = times.zone
            ids = (id_of(row) or derived_id(kind, order_no, gross, currency, at_ms),)
            related = distinct("" if kind is Kind.PAYMENT else parent_of(row))
            line = Line(table.line, kind, order_no, ids, related, abs(gross), currency, at_ms, False, raw_type, unknown)
            if (fee := fee_of(row, currency)) is None and (net := net_of(row, currency)) is not None:
                fee = gross - net
            return settled(line, balance, gross, fee)

        return (read_row(table, row, meaning_of(row), line_of) for row in table.rows("date"))
