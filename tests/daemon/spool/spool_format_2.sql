-- A spool as format 2 wrote it. Never edit this: every later release must open it.
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE archived (
    sop_instance TEXT PRIMARY KEY, sop_class TEXT NOT NULL, digest BLOB NOT NULL, at REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE arrivals (
    study INTEGER NOT NULL, sender TEXT NOT NULL, instance INTEGER NOT NULL, version INTEGER NOT NULL,
    score INTEGER NOT NULL, longest_lap_s INTEGER NOT NULL, passed_at INTEGER NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (study, sender, instance)
) WITHOUT ROWID;
INSERT INTO "arrivals" VALUES(6633681945842878182,'SCANNER',-880832560674123236,1798716333154202,0,0,1798716333,1798716333);
INSERT INTO "arrivals" VALUES(6633681945842878182,'SCANNER',4799564315096591693,1798716333195931,0,0,1798716333,1798716333);
CREATE TABLE asked (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, transaction_uid TEXT NOT NULL,
    slot INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (item, transaction_uid)
) WITHOUT ROWID;
CREATE TABLE commitment_waits (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, asks INTEGER NOT NULL DEFAULT 0, failing_since REAL
);
CREATE TABLE history (
    id INTEGER PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL,  -- its first and last arrival
    sender TEXT NOT NULL, rule TEXT NOT NULL, accession TEXT NOT NULL COLLATE NOCASE, study TEXT NOT NULL,
    series TEXT NOT NULL, modality TEXT NOT NULL,
    settings TEXT NOT NULL DEFAULT '',  -- tells entries apart if the rule changes between two sends
    filter TEXT NOT NULL DEFAULT '', method TEXT NOT NULL DEFAULT '', strength TEXT NOT NULL DEFAULT '',
    identity TEXT NOT NULL DEFAULT '', derived_series TEXT NOT NULL DEFAULT '',
    measured INTEGER NOT NULL DEFAULT 0, noise_before_sum REAL NOT NULL DEFAULT 0,
    noise_after_sum REAL NOT NULL DEFAULT 0
);
INSERT INTO "history" VALUES(1,1.79871633315420246124e+09,1.79871633315420246124e+09,'SCANNER','ct','SIM-ORDER-1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.10450296363144498705655210693702112236','CT','7bc762f8203c','lc-nlm','adaptive','low','','',0,0.0,0.0);
INSERT INTO "history" VALUES(2,1.79871633319593119621e+09,1.79871633319593119621e+09,'SCANNER','','SIM-ORDER-1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.18672081412044720166982981005655691288','OT','','','','','','',0,0.0,0.0);
CREATE TABLE history_counts (
    entry INTEGER NOT NULL, queue TEXT NOT NULL, derived INTEGER NOT NULL, state TEXT NOT NULL,
    count INTEGER NOT NULL, at REAL NOT NULL,  -- when a mark last entered this state
    PRIMARY KEY (entry, queue, derived, state)
) WITHOUT ROWID;
INSERT INTO "history_counts" VALUES(1,'filter',0,'queued',1,1.79871633316850352288e+09);
INSERT INTO "history_counts" VALUES(1,'pacs',0,'queued',1,1.79871633316910600666e+09);
INSERT INTO "history_counts" VALUES(1,'pacs',1,'queued',0,0.0);
INSERT INTO "history_counts" VALUES(2,'filter',0,'no_rule',1,1.79871633321004748343e+09);
INSERT INTO "history_counts" VALUES(2,'pacs',0,'queued',1,1.79871633321026849752e+09);
CREATE TABLE history_events (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, event TEXT NOT NULL, user TEXT NOT NULL,
    entry INTEGER, queue TEXT NOT NULL, items INTEGER NOT NULL, detail TEXT NOT NULL
);
INSERT INTO "history_events" VALUES(1,1.7987163269581894875e+09,'start','root',NULL,'',0,'quietscan 0.1.0, with rules [ct] and destinations [pacs]');
CREATE TABLE history_marks (
    entry INTEGER NOT NULL, instance INTEGER NOT NULL, queue TEXT NOT NULL, derived INTEGER NOT NULL,
    state TEXT NOT NULL, version INTEGER NOT NULL,  -- `instance` is a hash of the UID
    PRIMARY KEY (entry, instance, queue, derived)
) WITHOUT ROWID;
INSERT INTO "history_marks" VALUES(1,-880832560674123236,'filter',0,'queued',1798716333154202);
INSERT INTO "history_marks" VALUES(1,-880832560674123236,'pacs',0,'queued',1798716333154202);
INSERT INTO "history_marks" VALUES(2,4799564315096591693,'filter',0,'no_rule',1798716333195931);
INSERT INTO "history_marks" VALUES(2,4799564315096591693,'pacs',0,'queued',1798716333195931);
CREATE TABLE history_minutes (
    minute INTEGER PRIMARY KEY, received INTEGER NOT NULL, delivered INTEGER NOT NULL
);
INSERT INTO "history_minutes" VALUES(29978605,2,0);
CREATE TABLE history_open (entry INTEGER PRIMARY KEY, logged INTEGER NOT NULL);
INSERT INTO "history_open" VALUES(1,0);
INSERT INTO "history_open" VALUES(2,0);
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
INSERT INTO "items" VALUES(1,'ct.dcm','pacs','SCANNER',-8945039393368349421,1,1.7987163331686537266e+09,'held','refused','status C000, Cannot Understand','',NULL,0,0,NULL,0.0);
INSERT INTO "items" VALUES(2,'ct.dcm','filter','SCANNER\lc-nlm\adaptive',6717418551361438562,1,1.79871633316913819315e+09,'waiting',NULL,'','','{"settings": {"filter": "lc-nlm", "method": "adaptive", "strength": "low", "database": null, "database_digest": null, "series_description": null, "series_number": null, "series_number_offset": null}, "derived_to": ["pacs"], "fallback_to": [], "rule": "ct"}',0,0,NULL,0.0);
INSERT INTO "items" VALUES(3,'ot.dcm','pacs','SCANNER',8564410378434730658,3,1798716333.21016,'waiting',NULL,'status A700, Refused: Out of Resources','',NULL,0,1,NULL,3688.580430426);
CREATE TABLE objects (
    file TEXT PRIMARY KEY, sop_class TEXT NOT NULL, sop_instance TEXT NOT NULL, syntax TEXT NOT NULL,
    study TEXT NOT NULL, series TEXT NOT NULL, accession TEXT NOT NULL, modality TEXT NOT NULL,
    sender TEXT NOT NULL, decoded_bytes INTEGER NOT NULL, received_at REAL NOT NULL, digest BLOB NOT NULL,
    derived INTEGER NOT NULL, superseded INTEGER NOT NULL, entry INTEGER, size INTEGER NOT NULL DEFAULT 0,
    version INTEGER NOT NULL DEFAULT 0, correction INTEGER NOT NULL DEFAULT 0, framing INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT INTO "objects" VALUES('ot.dcm','1.2.840.10008.5.1.4.1.1.7','1.2.826.0.1.3680043.8.498.13124546199251798359629423200008746755','1.2.840.10008.1.2.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.18672081412044720166982981005655691288','SIM-ORDER-1','OT','SCANNER',512,1.79871633319593119621e+09,X'8D7F0CC64470FDEFF2788CE26A05BEAC',0,0,2,1718,1798716333195931,0,0);
INSERT INTO "objects" VALUES('ct.dcm','1.2.840.10008.5.1.4.1.1.2','1.2.826.0.1.3680043.8.498.79536813824579274172445871597072426939','1.2.840.10008.1.2.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.10450296363144498705655210693702112236','SIM-ORDER-1','CT','SCANNER',512,1.79871633315420246124e+09,X'F6AF4AEA24B8D7921376AEE28D60883C',0,0,1,1718,1798716333154202,0,0);
CREATE TABLE pinned (
    pin INTEGER NOT NULL REFERENCES pins ON DELETE CASCADE, sop_instance TEXT NOT NULL,
    PRIMARY KEY (pin, sop_instance)
) WITHOUT ROWID;
INSERT INTO "pinned" VALUES(1,'1.2.826.0.1.3680043.8.498.79536813824579274172445871597072426939');
CREATE TABLE pins (
    id INTEGER PRIMARY KEY, series TEXT NOT NULL, rule TEXT NOT NULL, filter TEXT NOT NULL,
    filtering TEXT NOT NULL, at REAL NOT NULL, UNIQUE (series, rule, filter)
);
INSERT INTO "pins" VALUES(1,'1.2.826.0.1.3680043.8.498.10450296363144498705655210693702112236','ct','lc-nlm','{"settings": {"filter": "lc-nlm", "method": "adaptive", "strength": "low", "database": null, "database_digest": null, "series_description": null, "series_number": null, "series_number_offset": null}, "derived_to": ["pacs"], "fallback_to": [], "rule": "ct"}',1.79871633316768980031e+09);
CREATE TABLE requested (
    transaction_uid TEXT NOT NULL REFERENCES requests ON DELETE CASCADE,
    sop_instance TEXT NOT NULL, sop_class TEXT NOT NULL,
    PRIMARY KEY (transaction_uid, sop_instance, sop_class)
) WITHOUT ROWID;
CREATE TABLE requests (
    transaction_uid TEXT PRIMARY KEY, ae_title TEXT NOT NULL, address TEXT NOT NULL, called TEXT NOT NULL,
    at REAL NOT NULL, not_before REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE returners (
    study INTEGER NOT NULL, sender TEXT NOT NULL, destination TEXT NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (study, sender, destination)
) WITHOUT ROWID;
CREATE TABLE returning_to (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, destination TEXT NOT NULL,
    unless_taken_since REAL NOT NULL, PRIMARY KEY (item, destination)
) WITHOUT ROWID;
CREATE TABLE taken (
    instance INTEGER NOT NULL, destination TEXT NOT NULL, version INTEGER NOT NULL DEFAULT 0,
    offered INTEGER NOT NULL DEFAULT 0, digest INTEGER, at INTEGER NOT NULL, PRIMARY KEY (instance, destination)
) WITHOUT ROWID;
CREATE TABLE versions (
    instance INTEGER NOT NULL, digest INTEGER NOT NULL, version INTEGER NOT NULL, sender TEXT NOT NULL,
    is_returned INTEGER NOT NULL DEFAULT 0,  -- by a destination
    syntax INTEGER, attributes INTEGER, pixel_encoding INTEGER, pixels INTEGER, recipe INTEGER, output INTEGER,
    at INTEGER NOT NULL, PRIMARY KEY (instance, digest)
) WITHOUT ROWID;
INSERT INTO "versions" VALUES(-880832560674123236,8111790070885770450,1798716333154202,'SCANNER',0,-4449658980759683232,1747510869824356017,0,2647417010,NULL,NULL,1798716333);
INSERT INTO "versions" VALUES(4799564315096591693,555063484930071875,1798716333195931,'SCANNER',0,-4449658980759683232,-9156592966139952709,0,3257032469,NULL,NULL,1798716333);
CREATE INDEX objects_by_instance ON objects (sop_instance);
CREATE INDEX objects_by_entry ON objects (entry);
CREATE INDEX items_in_turn ON items (queue, state, not_before, batch, place);
CREATE INDEX items_by_file ON items (file);
CREATE INDEX asked_by_transaction ON asked (transaction_uid);
CREATE INDEX archived_by_time ON archived (at);
CREATE INDEX history_by_start ON history (first_at);
CREATE INDEX history_by_time ON history (last_at);
CREATE INDEX history_by_series ON history (series);
CREATE INDEX history_by_study ON history (study);
CREATE INDEX history_by_accession ON history (accession);
CREATE INDEX history_by_rule ON history (rule);
CREATE INDEX history_by_sender ON history (sender COLLATE NOCASE);
CREATE INDEX history_to_log ON history_open (entry) WHERE NOT logged;
CREATE INDEX history_events_by_entry ON history_events (entry);
CREATE INDEX history_events_by_time ON history_events (at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('items',3);
COMMIT;
