"""The database's tables in today's format. `records` explains the columns of objects and items.

A column named `at` or `sent_at` outside the history, and `touched_at` within it, is on the steady clock.
"""

_QUEUES = """
CREATE TABLE clock (steady REAL NOT NULL, wall REAL NOT NULL);
CREATE TABLE catch_up (destination TEXT PRIMARY KEY, progress TEXT NOT NULL) WITHOUT ROWID;  -- as JSON
CREATE TABLE objects (
    file TEXT PRIMARY KEY, sop_class TEXT NOT NULL, sop_instance TEXT NOT NULL, syntax TEXT NOT NULL,
    study TEXT NOT NULL, series TEXT NOT NULL, accession TEXT NOT NULL, modality TEXT NOT NULL,
    sender TEXT NOT NULL, decoded_bytes INTEGER NOT NULL, received_at REAL NOT NULL, digest BLOB NOT NULL,
    derived INTEGER NOT NULL, superseded INTEGER NOT NULL, size INTEGER DEFAULT 0,
    version INTEGER DEFAULT 0, correction INTEGER DEFAULT 0, framing INTEGER DEFAULT 0, address TEXT DEFAULT '',
    party TEXT DEFAULT '', background INTEGER DEFAULT 0, recent INTEGER DEFAULT 0, source INTEGER DEFAULT 0,
    station TEXT DEFAULT ''
) WITHOUT ROWID;
CREATE INDEX objects_by_instance ON objects (sop_instance);
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so an operator's number cannot hit another image
    file TEXT NOT NULL REFERENCES objects, queue TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'held')),
    cause TEXT, reason TEXT DEFAULT '', remark TEXT DEFAULT '',
    priority INTEGER DEFAULT 0, flow TEXT DEFAULT '', history_entry INTEGER DEFAULT 0, position INTEGER DEFAULT 0,
    filtering TEXT,  -- JSON, so that the item outlives the rule that made it
    attempts INTEGER DEFAULT 0, failures INTEGER DEFAULT 0,
    delay TEXT,  -- a `records.Delay`, until the item is first tried
    asked_since REAL,
    due_at REAL NOT NULL,  -- when it was added, or when its delay ends: its age counts from then
    not_before REAL DEFAULT 0  -- on the monotonic clock; cleared at each start
);
CREATE INDEX items_in_order ON items (queue, state, priority, flow, history_entry, failures, position, not_before);
CREATE INDEX items_by_file ON items (file);
CREATE INDEX items_by_entry ON items (history_entry);
CREATE INDEX items_delayed ON items (delay) WHERE delay IS NOT NULL;
-- For each queue, the bytes of its items, and of the derived images that the filter is yet to make for it.
CREATE TABLE holdings (
    queue TEXT, background INTEGER, bytes INTEGER, promised INTEGER, PRIMARY KEY (queue, background)
) WITHOUT ROWID;
"""

_COUNT = """
    INSERT INTO holdings SELECT {0}.queue, background, {1}size, {1}decoded_bytes * ({0}.filtering IS NOT NULL)
    FROM objects WHERE file = {0}.file UNION ALL SELECT value, background, 0, {1}decoded_bytes
    FROM objects, json_each({0}.filtering, '$.derived_to') WHERE file = {0}.file
    ON CONFLICT (queue, background) DO UPDATE
    SET bytes = bytes + excluded.bytes, promised = promised + excluded.promised;"""
_ADD, _SUBTRACT = _COUNT.format("new", ""), _COUNT.format("old", "-")
_HOLDINGS = f"""
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN {_ADD} END;
CREATE TRIGGER item_deleted AFTER DELETE ON items BEGIN {_SUBTRACT} END;
CREATE TRIGGER item_changed AFTER UPDATE OF queue, filtering ON items BEGIN {_SUBTRACT} {_ADD} END;
"""

_LEDGER = """
-- Each encoding that we have seen of each version. Instances, series and digests are 64-bit hashes, to keep rows small.
-- `author` is the party that sent the version, if we did not make it. A derived image has its source's `series`,
-- and the hash of its patient and study as `subject`.
CREATE TABLE versions (
    instance INTEGER, digest INTEGER, version INTEGER NOT NULL, author TEXT NOT NULL, attributes INTEGER,
    pixel_encoding INTEGER, pixels INTEGER, source INTEGER DEFAULT 0, series INTEGER DEFAULT 0,
    subject INTEGER DEFAULT 0, at INTEGER, PRIMARY KEY (instance, digest)
) WITHOUT ROWID;
-- The version that a destination is known to have, the latest correction or derived image that has been on its way
-- there, the version that it has itself sent us last, and whether a rejection note has withdrawn the instance there.
-- `own` is the version that stays the latest for it, if all later ones are another hospital's.
CREATE TABLE taken (
    instance INTEGER, destination TEXT, version INTEGER DEFAULT 0, offered INTEGER DEFAULT 0, sent INTEGER DEFAULT 0,
    sent_at REAL DEFAULT 0, rejected INTEGER DEFAULT 0, series INTEGER DEFAULT 0, at INTEGER, own INTEGER DEFAULT 0,
    PRIMARY KEY (instance, destination)
) WITHOUT ROWID;
-- Decaying counts of a party's arrivals, and of those with new content. They decay from `due_at`, on the wall clock.
CREATE TABLE repeats (
    instance INTEGER, party TEXT, arrivals REAL, changes REAL, due_at INTEGER, at INTEGER, PRIMARY KEY (instance, party)
) WITHOUT ROWID;
"""

_DERIVED = """
-- `derived.decisions` and `derived.series` explain these. `series`, `instance` and `source` are hashes.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, series INTEGER NOT NULL, state TEXT NOT NULL, called TEXT NOT NULL, party TEXT NOT NULL,
    study TEXT NOT NULL, rules INTEGER NOT NULL, whole_fetch INTEGER NOT NULL, rule TEXT NOT NULL,
    holders TEXT NOT NULL, treatment TEXT NOT NULL, derived INTEGER NOT NULL, at REAL NOT NULL
);
CREATE INDEX decisions_by_series ON decisions (series);
CREATE INDEX decisions_proposed ON decisions (party, study) WHERE state = 'proposed';
CREATE TABLE resent (
    decision INTEGER REFERENCES decisions ON DELETE CASCADE, instance INTEGER, PRIMARY KEY (decision, instance)
) WITHOUT ROWID;
CREATE TABLE sources (
    series INTEGER, instance INTEGER, state TEXT NOT NULL, at INTEGER, PRIMARY KEY (series, instance)
) WITHOUT ROWID;
CREATE TABLE derived_series (
    id INTEGER PRIMARY KEY, series INTEGER NOT NULL, settings TEXT, database_digest TEXT, uid TEXT DEFAULT '',
    sop_class TEXT DEFAULT '', subject BLOB DEFAULT x'', name TEXT DEFAULT '', renamed TEXT,
    is_withdrawn INTEGER DEFAULT 0, flag TEXT DEFAULT '', lacking TEXT DEFAULT '{}', gone TEXT DEFAULT '[]',
    entry INTEGER, troubled_since REAL  -- on the wall clock, while the verdict is to name it
);
CREATE INDEX derived_by_series ON derived_series (series);
CREATE INDEX derived_by_database ON derived_series (database_digest) WHERE database_digest IS NOT NULL;
CREATE INDEX derived_in_trouble ON derived_series (troubled_since) WHERE troubled_since IS NOT NULL;
CREATE TABLE derived_images (
    series INTEGER, derived INTEGER, source INTEGER, instance INTEGER NOT NULL, uid TEXT NOT NULL,
    version INTEGER NOT NULL, remakes INTEGER NOT NULL, at INTEGER, PRIMARY KEY (series, derived, source)
) WITHOUT ROWID;
"""

_COMMITMENTS = """
-- What we have asked of destinations, what the archive holds, and what senders asked of us.
CREATE TABLE asked (
    item INTEGER REFERENCES items ON DELETE CASCADE, transaction_uid TEXT, slot INTEGER DEFAULT 0,
    PRIMARY KEY (item, transaction_uid)
) WITHOUT ROWID;
CREATE INDEX asked_by_transaction ON asked (transaction_uid);
CREATE TABLE commitment_waits (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, asks INTEGER DEFAULT 0, failing_since REAL
);
CREATE TABLE archived (sop_instance TEXT PRIMARY KEY, sop_class TEXT NOT NULL, at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX archived_by_time ON archived (at);
CREATE TABLE requests (
    transaction_uid TEXT PRIMARY KEY, ae_title TEXT NOT NULL, address TEXT NOT NULL, called TEXT NOT NULL,
    at REAL NOT NULL, not_before REAL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE requested (
    transaction_uid TEXT REFERENCES requests ON DELETE CASCADE, sop_instance TEXT, sop_class TEXT,
    PRIMARY KEY (transaction_uid, sop_instance, sop_class)
) WITHOUT ROWID;
"""

# No AUTOINCREMENT here: `sqlite_sequence` is the spool's high-water mark.
_HISTORY = """
CREATE TABLE history (
    id INTEGER PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL,  -- its first and last arrival
    sender TEXT NOT NULL, rule TEXT NOT NULL, accession TEXT NOT NULL COLLATE NOCASE, study TEXT NOT NULL,
    series TEXT NOT NULL, modality TEXT NOT NULL,
    settings TEXT DEFAULT '',  -- `Settings.recipe`
    filter TEXT DEFAULT '', method TEXT DEFAULT '', strength TEXT DEFAULT '', identity TEXT DEFAULT '',
    derived_series TEXT DEFAULT '', measured INTEGER DEFAULT 0, noise_before_sum REAL DEFAULT 0,
    noise_after_sum REAL DEFAULT 0, station TEXT DEFAULT '' COLLATE NOCASE, caveat TEXT DEFAULT '',
    touched_at INTEGER DEFAULT 0,  -- to within an hour, when anything last happened to it
    -- The rest is for the report, and `history.scans` explains it. Up to `sign_reason`, it is a `records.Scan`.
    protocol INTEGER DEFAULT 0, rank INTEGER DEFAULT 0, reason TEXT DEFAULT '',
    sign TEXT DEFAULT '', sign_reason TEXT DEFAULT '',
    first_entry INTEGER,  -- of its series, unless it is that itself
    first_seen REAL, study_key INTEGER DEFAULT 0, is_recent INTEGER DEFAULT 0,
    dosed INTEGER DEFAULT 0, exposure REAL, diameter_mm REAL, ssde_mgy REAL  -- over that many images of its series
);
CREATE TABLE protocols (  -- as `records.Protocol`
    id INTEGER PRIMARY KEY, station TEXT, modality TEXT, name TEXT DEFAULT '', serial TEXT DEFAULT '',
    kind TEXT DEFAULT '', kernel TEXT DEFAULT '', thickness_mm REAL DEFAULT 0, phantom_cm INTEGER DEFAULT 0,
    UNIQUE (station, modality, name, serial, kind, kernel, thickness_mm, phantom_cm)
);
CREATE TABLE skipped (  -- by catch-up, and not received since
    series TEXT PRIMARY KEY, at REAL NOT NULL, protocol INTEGER NOT NULL, reason TEXT NOT NULL, touched_at INTEGER
) WITHOUT ROWID;
CREATE INDEX skipped_by_age ON skipped (touched_at);
CREATE INDEX history_by_start ON history (first_at);
CREATE INDEX history_by_time ON history (last_at);
CREATE INDEX history_by_age ON history (touched_at);
CREATE INDEX history_by_series ON history (series);
CREATE INDEX history_by_study ON history (study);
CREATE INDEX history_by_accession ON history (accession);
CREATE INDEX history_by_rule ON history (rule);
CREATE INDEX history_by_sender ON history (sender COLLATE NOCASE);
CREATE TABLE history_counts (
    entry INTEGER, queue TEXT, derived INTEGER, state TEXT, count INTEGER NOT NULL,
    at REAL NOT NULL,  -- when a mark last entered this state
    PRIMARY KEY (entry, queue, derived, state)
) WITHOUT ROWID;
CREATE TABLE history_marks (
    entry INTEGER, instance INTEGER, queue TEXT, derived INTEGER, state TEXT NOT NULL, version INTEGER NOT NULL,
    exposure REAL, diameter_mm REAL, cut_off REAL, ssde_mgy REAL,  -- at the filter, that version's `job.Dose`
    PRIMARY KEY (entry, instance, queue, derived)
) WITHOUT ROWID;
CREATE TABLE history_open (entry INTEGER PRIMARY KEY, logged INTEGER NOT NULL);
CREATE INDEX history_to_log ON history_open (entry) WHERE NOT logged;
CREATE TABLE history_minutes (minute INTEGER PRIMARY KEY, received INTEGER NOT NULL, delivered INTEGER NOT NULL);
CREATE TABLE history_events (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, event TEXT NOT NULL, user TEXT NOT NULL, entry INTEGER,
    queue TEXT NOT NULL, items INTEGER NOT NULL, detail TEXT NOT NULL, touched_at INTEGER DEFAULT 0
);
CREATE INDEX history_events_by_entry ON history_events (entry);
CREATE INDEX history_events_by_time ON history_events (at);
"""

_TOUCH = """
    INSERT INTO history_open VALUES ({0}, 0) ON CONFLICT (entry) DO UPDATE SET logged = 0 WHERE logged;
    UPDATE history SET touched_at = round(steady()) WHERE id = {0} AND touched_at < steady() - 3600;"""
_ENTER = f"""
    INSERT INTO history_counts VALUES (new.entry, new.queue, new.derived, new.state, 1,
        (julianday() - 2440587.5) * 86400)
    ON CONFLICT (entry, queue, derived, state) DO UPDATE SET count = count + 1, at = excluded.at;
    {_TOUCH.format("new.entry")}"""
# Apart from the rest, since a migration copies the marks and their counts as they are.
HISTORY_TRIGGERS = f"""
CREATE TRIGGER image_arrived AFTER UPDATE OF last_at ON history BEGIN {_TOUCH.format("new.id")} END;
CREATE TRIGGER mark_added AFTER INSERT ON history_marks BEGIN {_ENTER} END;
CREATE TRIGGER mark_moved AFTER UPDATE OF state ON history_marks BEGIN
    UPDATE history_counts SET count = count - 1
    WHERE (entry, queue, derived, state) = (old.entry, old.queue, old.derived, old.state); {_ENTER} END;
"""

SCHEMA = "".join((_QUEUES, _HOLDINGS, _LEDGER, _DERIVED, _COMMITMENTS, _HISTORY))
