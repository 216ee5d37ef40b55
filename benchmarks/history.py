"""`quietscan history` on a spool that remembers a million series, and what the history costs for each image."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.route import Plan
from quietscan.daemon.spool.history import writer as history
from quietscan.daemon.spool.records import Stored
from quietscan.daemon.spool.spool import Spool

DAYS = 90
# Five series to a study, in an order that scatters them over each index, as real UIDs do. One rule is rare.
FILL = """
WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < :series)
INSERT INTO history SELECT
    n, :first + n * :step, :first + n * :step + 20, 'CT' || (n % 7), iif(n % 100000 = 1, 'pilot', 'ct'),
    'A' || (n / 5 * 7919 % 1000003), '1.2.840.113619.2.55.3.604688119.' || (n / 5 * 7919 % 1000003),
    '1.2.840.113619.2.55.3.604688119.971.' || (n * 7919 % 10000019), 'CT', '0123456789ab',
    'lc-nlm', 'adaptive', 'medium',
    'Denoised by quietscan: LC-NLM, adaptive method v2, strength medium, database 0123456789ab',
    '2.25.3298007356985866292956419785' || (10000000000 + n), 200, 4800, 2200,
    'ROOM' || (n % 7), '', :first + n * :step
FROM counter"""
COUNTS = """
INSERT INTO history_counts SELECT id, column1, column2, column3, column4, last_at FROM history CROSS JOIN (VALUES
    ('filter', 0, 'denoised', 200), ('filter', 0, 'queued', 0), ('pacs', 0, 'delivered', 200), ('pacs', 0, 'queued', 0),
    ('pacs', 1, 'delivered', 200), ('pacs', 1, 'queued', 0))"""
SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
LOOK_UPS = [
    "--accession A7919",
    "--study 1.2.840.113619.2.55.3.604688119.7919",
    "--rule pilot",
    "--rule ct --since 30d",
    "--since 60d --before 30d",
    "--sender CT1 --rule nothing",
    "--station nowhere --identity v2",
    "--since 1h --json",
]


def seconds(config, options):
    """The whole command, with Python's start."""
    command = [Path(sys.executable).with_name("quietscan"), "history", "--config", config, *options.split()]
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - started


def cost_of_an_image(spool, images=20_000):
    """The microseconds and bytes of the hooks for one relayed image, in a transaction that is rolled back."""
    first = Stored(
        "", "", "", "", "1.2", "1.2.3", "A1", "CT", "CT1", 0, time.time(), b"digest", version=time.time_ns() // 1000
    )
    with spool.database.transaction() as sql:
        started, (before,) = time.process_time(), sql.execute(SIZE).fetchone()
        for number in range(images):
            stored = replace(first, sop_instance=f"1.2.3.{number}")
            stored = replace(stored, entry=history.received(sql, stored, Plan(None, ("pacs",), SkipReason.NO_RULE)))
            history.queued(sql, stored, "pacs")
            history.delivered(sql, stored, "pacs")
        spent, (after,) = time.process_time() - started, sql.execute(SIZE).fetchone()
        sql.rollback()
    return 1e6 * spent / images, (after - before) / images


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1_000_000)
    series = parser.parse_args().series
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config.yaml")
        config.write_text("destinations: {pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}}")
        with closing(Spool.take(Path(scratch, "spool"))) as spool:
            with spool.database.transaction() as sql:
                sql.execute("PRAGMA cache_size = -400000")
                sql.execute(
                    FILL, {"series": series, "first": time.time() - DAYS * 86400, "step": DAYS * 86400 / series}
                )
                sql.execute(COUNTS)
            print(
                "Each relayed image takes {:.0f} µs of CPU, and {:.0f} bytes for a week".format(
                    *cost_of_an_image(spool)
                )
            )
        print(f"{series:,} series take {spool.files.database.stat().st_size / 2**20:,.0f} MB")
        empty = config.parent / "empty" / config.name
        Spool.take(empty.parent / "spool").close()
        empty.write_text(config.read_text())
        for options in LOOK_UPS:
            pairs = [[seconds(path, options) for path in (config, empty)] for _ in range(15)]
            full_s, empty_s = map(statistics.median, zip(*pairs, strict=True))
            print(f"{full_s:.2f} s, {full_s / empty_s:.2f} times as long as with no series: history {options}")
