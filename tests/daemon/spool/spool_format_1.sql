-- A spool as format 1 wrote it. Never edit this: every later release must open it.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE archived (
    sop_instance TEXT PRIMARY KEY, sop_class TEXT NOT NULL, digest BLOB NOT NULL, at REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE arrivals (digest BLOB NOT NULL, at REAL NOT NULL);
INSERT INTO "arrivals" VALUES(X'F6AF4AEA24B8D7921376AEE28D60883C',1.79869955717480635645e+09);
INSERT INTO "arrivals" VALUES(X'8D7F0CC64470FDEFF2788CE26A05BEAC',1.7986995576962959766e+09);
CREATE TABLE asked (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, transaction_uid TEXT NOT NULL,
    PRIMARY KEY (item, transaction_uid)
) WITHOUT ROWID;
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    file TEXT NOT NULL REFERENCES objects,
    queue TEXT NOT NULL,
    lane TEXT NOT NULL,
    created_at REAL NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'held')),
    cause TEXT,
    reason TEXT NOT NULL DEFAULT '',
    remark TEXT NOT NULL DEFAULT '',
    filtering TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    setbacks INTEGER NOT NULL DEFAULT 0,
    not_before REAL NOT NULL DEFAULT 0
);
INSERT INTO "items" VALUES(1,'ct.dcm','pacs','SCANNER',1.79869955717682027812e+09,'held','refused','status C000, Cannot Understand','',NULL,0,0,0.0);
INSERT INTO "items" VALUES(2,'ct.dcm','filter','SCANNER',1.79869955717691445357e+09,'waiting',NULL,'','','{"settings": {"filter": "lc-nlm", "method": "adaptive", "strength": "low", "database": null}, "derived_to": ["pacs"], "fallback_to": []}',0,0,0.0);
INSERT INTO "items" VALUES(3,'ot.dcm','pacs','SCANNER',1.79869955769746708872e+09,'waiting',NULL,'','',NULL,0,0,0.0);
CREATE TABLE objects (
    file TEXT PRIMARY KEY, sop_class TEXT NOT NULL, sop_instance TEXT NOT NULL, syntax TEXT NOT NULL,
    study TEXT NOT NULL, series TEXT NOT NULL, accession TEXT NOT NULL, modality TEXT NOT NULL,
    sender TEXT NOT NULL, decoded_bytes INTEGER NOT NULL, received_at REAL NOT NULL, digest BLOB NOT NULL,
    derived INTEGER NOT NULL, superseded INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO "objects" VALUES('ct.dcm','1.2.840.10008.5.1.4.1.1.2','1.2.826.0.1.3680043.8.498.79536813824579274172445871597072426939','1.2.840.10008.1.2.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.10450296363144498705655210693702112236','SIM-ORDER-1','CT','SCANNER',512,1.79869955717480635645e+09,X'F6AF4AEA24B8D7921376AEE28D60883C',0,0);
INSERT INTO "objects" VALUES('ot.dcm','1.2.840.10008.5.1.4.1.1.7','1.2.826.0.1.3680043.8.498.13124546199251798359629423200008746755','1.2.840.10008.1.2.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.18672081412044720166982981005655691288','SIM-ORDER-1','OT','SCANNER',512,1.7986995576962959766e+09,X'8D7F0CC64470FDEFF2788CE26A05BEAC',0,0);
CREATE TABLE requested (
    transaction_uid TEXT NOT NULL REFERENCES requests ON DELETE CASCADE,
    sop_instance TEXT NOT NULL, sop_class TEXT NOT NULL,
    PRIMARY KEY (transaction_uid, sop_instance, sop_class)
) WITHOUT ROWID;
CREATE TABLE requests (
    transaction_uid TEXT PRIMARY KEY, ae_title TEXT NOT NULL, address TEXT NOT NULL, called TEXT NOT NULL,
    at REAL NOT NULL, not_before REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX objects_by_instance ON objects (sop_instance);
CREATE INDEX items_in_turn ON items (queue, state, setbacks, lane, id);
CREATE INDEX items_by_file ON items (file);
CREATE INDEX arrivals_by_digest ON arrivals (digest);
CREATE INDEX asked_by_transaction ON asked (transaction_uid);
CREATE INDEX archived_by_time ON archived (at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('items',3);
COMMIT;
