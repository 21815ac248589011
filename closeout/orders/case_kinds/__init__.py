"""The definition of each kind of case: its title, its explanation, its actions, and when it ends by itself."""

from closeout.orders.case_kinds import accounts, payments, shop, states

KINDS = payments.KINDS | states.KINDS | shop.KINDS | accounts.KINDS
