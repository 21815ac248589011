"""Following a period's money from sales to payouts: its figures, their lines, and the accountant's export."""
