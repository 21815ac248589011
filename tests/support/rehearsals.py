"""What a write would leave in the database, for comparing two ways of doing one thing."""

from sqlalchemy import select

from closeout.store.tables import all_tables
from tests.support.world import SHOP

# One statement numbers these rows in any order, so only each order's own sequence of them is compared.
_BY_ORDER = {"audit": "order_no", "events": "order_id", "deliveries": "order_id", "armings": "order_id"}


def rows_after(world, write, ignoring=()):
    """Every row of every table after `write(tx)`, which is then rolled back."""
    with world.store.write(SHOP, rehearsal=True) as tx:
        tables = all_tables().tables
        if tx.conn.dialect.name == "postgresql":  # its sequences do not roll back
            for name in ("orders", "ledger", "cases", "attempts"):
                tx.database.number_from(tx.conn, tables[name], 10_000)
        write(tx)
        return {name: _rows(tx, table, ignoring) for name, table in tables.items()}


def _rows(tx, table, ignoring):
    key = [table.c[_BY_ORDER[table.name]]] if table.name in _BY_ORDER else []
    left_out = {*ignoring, *(("id", "event_id", "public_id") if key else ())}
    query = select(*(column for column in table.c if column.name not in left_out)).order_by(*key, *table.primary_key)
    return [row._asdict() for row in tx.conn.execute(query)]
