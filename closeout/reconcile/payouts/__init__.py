"""Following each gateway's payouts to the bank: what they are made of, and whether they arrived."""
