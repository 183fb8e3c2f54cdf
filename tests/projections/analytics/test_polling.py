import re

import duckdb

from backtrail.projections.run.polling import STILL_PENDING


def test_python_and_sql_read_the_same_results_as_pending():
    pending = ["Pending", '{"state":"PAYMENT_PENDING"}', "in_progress", "not yet", "订单处理中"]
    other = ["spending: 40", "cannot yet", "done", ""]

    with duckdb.connect() as db:
        for text in pending + other:
            [(in_sql,)] = db.execute(
                "SELECT regexp_matches(?, ?)", [text, STILL_PENDING]
            ).fetchall()
            assert in_sql == bool(re.search(STILL_PENDING, text)) == (text in pending), text
