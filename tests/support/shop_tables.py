"""A shop's own database, with the tables and habits of a real one."""

import json
from datetime import timedelta
from zoneinfo import ZoneInfo

ORDERS = "SELECT sn AS order_no, status, total AS amount, 'CNY' AS currency, created_at, updated_at FROM {table}"
PAYMENTS = "SELECT sn AS order_no, trade_no AS payment_id, amount, 'CNY' AS currency, paid_at, type FROM payments"
STATUSES = {"0": "pending", "1": "paid", "2": "shipped", "3": "completed", "4": "closed", "5": "cancelled"}
PENDING, PAID, SHIPPED, COMPLETED, CLOSED, CANCELLED = range(6)
ZONE = ZoneInfo("Asia/Shanghai")


def orders_with(columns):
    return ORDERS.format(table="orders").replace(" FROM", f", {columns} FROM")


def as_toml(section, name="shop"):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in section.items() if isinstance(value, str | int))
    statuses = "".join(f'"{theirs}" = "{ours}"\n' for theirs, ours in section["statuses"].items())
    return f"[sources.{name}]\n{keys}[sources.{name}.statuses]\n{statuses}"


class ShopTables:
    def __init__(self, url, conn, clock):
        """`conn` is a connection of the database's own driver that commits each statement."""
        self.url, self.conn, self.clock = url, conn, clock
        self.time_type = "timestamp" if url.startswith("postgres") else "datetime"

    def run(self, sql, *values):
        cursor = self.conn.cursor()
        if values:
            cursor.execute(sql if self.url.startswith("sqlite") else sql.replace("?", "%s"), values)
        else:
            cursor.execute(sql)
        return list(cursor.fetchall()) if cursor.description else []

    def create(self, table="orders"):
        time = self.time_type
        self.run(
            f"CREATE TABLE {table} (sn varchar(64) PRIMARY KEY, status int, total decimal(12, 3),"
            f" created_at {time}, updated_at {time}, phone varchar(20))"
        )
        self.run(f"CREATE INDEX {table}_by_time ON {table} (updated_at)")

    def create_payments(self):
        self.run(
            "CREATE TABLE payments (sn varchar(64), trade_no varchar(64), amount decimal(12, 3),"
            f" paid_at {self.time_type}, type varchar(10))"
        )
        self.run("CREATE INDEX payments_by_time ON payments (paid_at)")
        self.run("CREATE INDEX payments_by_order ON payments (sn)")

    def section(self, table="orders", **changes):
        """As `[sources.NAME]` has it."""
        queries = {"orders": ORDERS.format(table=table), "payments": PAYMENTS}
        return {"url": self.url, **queries, "timezone": ZONE.key, "statuses": STATUSES, **changes}

    def local(self, minutes_ago=0):
        return f"{(self.clock() - timedelta(minutes=minutes_ago)).astimezone(ZONE):%Y-%m-%d %H:%M:%S}"

    def place(self, sn="A1", status=PENDING, total="10.00", minutes_ago=0, changed_minutes_ago=None, table="orders"):
        times = self.local(minutes_ago), self.local(minutes_ago if changed_minutes_ago is None else changed_minutes_ago)
        columns = "sn, status, total, created_at, updated_at, phone"
        self.run(f"INSERT INTO {table} ({columns}) VALUES (?, ?, ?, ?, ?, '13800000000')", sn, status, total, *times)

    def add_columns(self, *names):
        for name in names:
            self.run(f"ALTER TABLE orders ADD {name} varchar(64)")

    def set(self, sn="A1", **values):
        """Changes columns of an order, and leaves its `updated_at` alone."""
        for name, value in values.items():
            self.run(f"UPDATE orders SET {name} = ? WHERE sn = ?", value, sn)

    def set_status(self, status, sn="A1", *, touch=True):
        self.run("UPDATE orders SET status = ? WHERE sn = ?", status, sn)
        if touch:
            self.run("UPDATE orders SET updated_at = ? WHERE sn = ?", self.local(), sn)

    def pay(self, sn="A1", amount="10.00", trade_no=None, minutes_ago=0, type="payment"):
        values = sn, trade_no or f"{type}-{sn}", amount, self.local(minutes_ago), type
        self.run("INSERT INTO payments VALUES (?, ?, ?, ?, ?)", *values)
