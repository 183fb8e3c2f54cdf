"""The shops' own database. Run this file to create it: two shops, each with an order 17."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from secrets import token_urlsafe

from pydantic import BaseModel

TENANTS = "acme", "globex"
SCHEMA = """
CREATE TABLE tenants (name TEXT PRIMARY KEY, key_digest TEXT UNIQUE, approval_above INTEGER);
CREATE TABLE orders (tenant TEXT, id TEXT, item TEXT, cents INTEGER, PRIMARY KEY (tenant, id));
CREATE TABLE refunds (key TEXT PRIMARY KEY, tenant TEXT, order_id TEXT, cents INTEGER);
INSERT INTO orders VALUES ('acme', '17', 'anvil', 9000), ('globex', '17', 'globe', 1500);
"""


class Order(BaseModel):
    item: str
    cents: int


@dataclass
class Shop:
    """One tenant's rows. Tools get this, and never the tenant's name from a model."""

    db: sqlite3.Connection
    tenant: str
    approval_above: int

    def order(self, order_id: str) -> Order | None:
        query = "SELECT item, cents FROM orders WHERE tenant = ? AND id = ?"
        row = self.db.execute(query, (self.tenant, order_id)).fetchone()
        return Order(item=row[0], cents=row[1]) if row else None

    def refund(self, key: str, order_id: str, cents: int) -> None:
        with self.db:
            row = key, self.tenant, order_id, cents
            self.db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)", row)

    def refunds(self) -> dict[str, int]:
        query = "SELECT order_id, cents FROM refunds WHERE tenant = ?"
        return dict(self.db.execute(query, (self.tenant,)))


def connect() -> closing[sqlite3.Connection]:
    # Tools run in threads of their own.
    return closing(sqlite3.connect("shops.db", timeout=20, check_same_thread=False))


@contextmanager
def open_shop(tenant: str) -> Iterator[Shop]:
    with connect() as db:
        query = "SELECT approval_above FROM tenants WHERE name = ?"
        yield Shop(db, tenant, db.execute(query, (tenant,)).fetchone()[0])


def tenant_with(key: str) -> str | None:
    with connect() as db:
        query = "SELECT name FROM tenants WHERE key_digest = ?"
        row = db.execute(query, (sha256(key.encode()).hexdigest(),)).fetchone()
        return row[0] if row else None


if __name__ == "__main__":
    with connect() as new, new:
        new.executescript(SCHEMA)
        for name in TENANTS:
            secret = token_urlsafe()
            digest = sha256(secret.encode()).hexdigest()
            new.execute("INSERT INTO tenants VALUES (?, ?, 5000)", (name, digest))
            print(name, secret)
