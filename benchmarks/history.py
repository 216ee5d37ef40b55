"""`quietscan history` on a spool that remembers a million series, and how large the database grows."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import node_rig  # noqa: F401 (puts the tests' rig on the path)

from quietscan.daemon.spool.spool import Spool
from rig.simulation import Simulation
from rig.simulation import series as series_of

DAYS = 90
DAYS_KEPT = {"versions": 30, "taken": 30, "repeats": 30, "archived": 30, "history_marks": 7, "pinned": 1}
# Five series to a study, in an order that scatters them over each index, as real UIDs do. One rule is rare.
FILL = """
WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < :series)
INSERT INTO history (
    id, first_at, last_at, sender, rule, accession, study, series, modality, settings, filter, method, strength,
    identity, derived_series, measured, noise_before_sum, noise_after_sum, station, caveat, touched_at
) SELECT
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


def database_size(folder, slices=3000, a_day=200_000):
    """Filtered slices go to one archive, with UIDs of 40 characters. Each table is kept for its own number of days."""
    with closing(Simulation(folder, store_s=0.01)) as day:
        day.entries["pacs"]["archive"] = True
        day.restart()
        for number in range(slices // 200):
            day.receive(*series_of(f"1.2.840.113619.2.55.3.60{number * 7919 % 1000:03}", 200), filtered=True)
            day.run()
        with day.spool.database.reading() as sql:
            tables = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1"
            sizes = {table: size / slices for table, size in sql.execute(tables) if table in DAYS_KEPT}
    print(", ".join(f"{table} {size:.0f}" for table, size in sizes.items()), "bytes a slice")
    total = sum(size * DAYS_KEPT[table] * a_day for table, size in sizes.items())
    print(f"{a_day:,} slices a day take {total / 1e9:.1f} GB, besides the history of their series")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    series = arguments.series
    with tempfile.TemporaryDirectory() as scratch:
        database_size(Path(scratch, "day"))
        config = Path(scratch, "config.yaml")
        config.write_text("destinations: {pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}}")
        with closing(Spool.take(Path(scratch, "spool"))) as spool, spool.database.transaction() as sql:
            sql.execute("PRAGMA cache_size = -400000")
            sql.execute(FILL, {"series": series, "first": time.time() - DAYS * 86400, "step": DAYS * 86400 / series})
            sql.execute(COUNTS)
        print(f"{series:,} series take {spool.files.database.stat().st_size / 2**20:,.0f} MB")
        empty = config.parent / "empty" / config.name
        Spool.take(empty.parent / "spool").close()
        empty.write_text(config.read_text())
        for options in LOOK_UPS:
            pairs = [[seconds(path, options) for path in (config, empty)] for _ in range(arguments.rounds)]
            full_s, empty_s = map(statistics.median, zip(*pairs, strict=True))
            print(f"{full_s:.2f} s, {full_s / empty_s:.2f} times as long as with no series: history {options}")
