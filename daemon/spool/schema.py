"""The database's tables in today's format. Each part of the spool declares its own, beside the code that uses them."""

from . import history, loops, pins, versions

_QUEUES = """
CREATE TABLE objects (
    file TEXT PRIMARY KEY, sop_class TEXT NOT NULL, sop_instance TEXT NOT NULL, syntax TEXT NOT NULL,
    study TEXT NOT NULL, series TEXT NOT NULL, accession TEXT NOT NULL, modality TEXT NOT NULL,
    sender TEXT NOT NULL, decoded_bytes INTEGER NOT NULL, received_at REAL NOT NULL, digest BLOB NOT NULL,
    derived INTEGER NOT NULL, superseded INTEGER NOT NULL, entry INTEGER, size INTEGER NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 0, correction INTEGER NOT NULL DEFAULT 0, framing INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX objects_by_instance ON objects (sop_instance);
CREATE INDEX objects_by_entry ON objects (entry);

-- `records.Item` explains the columns.
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so an operator's number cannot hit another image
    file TEXT NOT NULL REFERENCES objects,
    queue TEXT NOT NULL,
    lane TEXT NOT NULL,
    batch INTEGER NOT NULL DEFAULT 0,
    place INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'held')),
    cause TEXT,
    reason TEXT NOT NULL DEFAULT '',
    remark TEXT NOT NULL DEFAULT '',
    filtering TEXT,  -- JSON, so that the item outlives the rule that made it
    attempts INTEGER NOT NULL DEFAULT 0,
    transient_failures INTEGER NOT NULL DEFAULT 0,
    unless_taken_since REAL,
    not_before REAL NOT NULL DEFAULT 0  -- on the monotonic clock; cleared at each start
);
CREATE INDEX items_in_turn ON items (queue, state, not_before, batch, place);
CREATE INDEX items_by_file ON items (file);
"""

_COMMITMENTS = """
-- What we have asked of destinations, what the archive holds, and what senders asked of us.
CREATE TABLE asked (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, transaction_uid TEXT NOT NULL,
    slot INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (item, transaction_uid)
) WITHOUT ROWID;
CREATE INDEX asked_by_transaction ON asked (transaction_uid);
CREATE TABLE commitment_waits (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, asks INTEGER NOT NULL DEFAULT 0, failing_since REAL
);
CREATE TABLE archived (
    sop_instance TEXT PRIMARY KEY, sop_class TEXT NOT NULL, digest BLOB NOT NULL, at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX archived_by_time ON archived (at);
CREATE TABLE requests (
    transaction_uid TEXT PRIMARY KEY, ae_title TEXT NOT NULL, address TEXT NOT NULL, called TEXT NOT NULL,
    at REAL NOT NULL, not_before REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE requested (
    transaction_uid TEXT NOT NULL REFERENCES requests ON DELETE CASCADE,
    sop_instance TEXT NOT NULL, sop_class TEXT NOT NULL,
    PRIMARY KEY (transaction_uid, sop_instance, sop_class)
) WITHOUT ROWID;
"""

SCHEMA = "".join((_QUEUES, _COMMITMENTS, versions.SCHEMA, loops.SCHEMA, pins.SCHEMA, history.SCHEMA))
