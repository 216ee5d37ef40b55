-- A spool as format 4 wrote it. Never edit this: every later release must open it.
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE archived (sop_instance TEXT PRIMARY KEY, sop_class TEXT NOT NULL, at REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE asked (
    item INTEGER REFERENCES items ON DELETE CASCADE, transaction_uid TEXT, slot INTEGER DEFAULT 0,
    PRIMARY KEY (item, transaction_uid)
) WITHOUT ROWID;
CREATE TABLE catch_up (destination TEXT PRIMARY KEY, progress TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE clock (steady REAL NOT NULL, wall REAL NOT NULL);
INSERT INTO "clock" VALUES(1.79889658710934090615e+09,1.79889658710934281348e+09);
CREATE TABLE commitment_waits (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE, asks INTEGER DEFAULT 0, failing_since REAL
);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, series INTEGER NOT NULL, state TEXT NOT NULL, called TEXT NOT NULL, party TEXT NOT NULL,
    study TEXT NOT NULL, rules INTEGER NOT NULL, whole_fetch INTEGER NOT NULL, rule TEXT NOT NULL,
    holders TEXT NOT NULL, treatment TEXT NOT NULL, derived INTEGER NOT NULL, at REAL NOT NULL
);
INSERT INTO "decisions" VALUES(1,-7796040062608191402,'standing','quietscan','SCANNER\127.0.0.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869',4534206037803382474,0,'ct','["pacs"]','{"settings": {"filter": "lc-nlm", "method": "adaptive", "strength": "low", "database": null, "database_digest": null, "series_description": null, "series_number": null, "series_number_offset": null, "renamed": null, "filter_measurements": false}, "derived_to": ["pacs"], "fallback_to": [], "rule": "ct"}',1641063691967248850,1798896587.13283);
CREATE TABLE derived_images (
    series INTEGER, derived INTEGER, source INTEGER, instance INTEGER NOT NULL, uid TEXT NOT NULL,
    version INTEGER NOT NULL, remakes INTEGER NOT NULL, at INTEGER, PRIMARY KEY (series, derived, source)
) WITHOUT ROWID;
CREATE TABLE derived_series (
    id INTEGER PRIMARY KEY, series INTEGER NOT NULL, settings TEXT, database_digest TEXT, uid TEXT DEFAULT '',
    sop_class TEXT DEFAULT '', subject BLOB DEFAULT x'', name TEXT DEFAULT '', renamed TEXT,
    is_withdrawn INTEGER DEFAULT 0, flag TEXT DEFAULT '', lacking TEXT DEFAULT '{}', gone TEXT DEFAULT '[]',
    entry INTEGER, troubled_since REAL  -- on the wall clock, while the verdict is to name it
);
INSERT INTO "derived_series" VALUES(1641063691967248850,-7796040062608191402,'{"filter": "lc-nlm", "method": "adaptive", "strength": "low", "database": null, "database_digest": null, "series_description": null, "series_number": null, "series_number_offset": null, "renamed": null, "filter_measurements": false}',NULL,'','',X'','',NULL,0,'','{}','[]',NULL,NULL);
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
INSERT INTO "history" VALUES(1,1.79889658712799906732e+09,1.79889658712799906732e+09,'SCANNER','ct','SIM-ORDER-1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.10450296363144498705655210693702112236','CT','7cb6f3482b62','lc-nlm','adaptive','low','','',0,0.0,0.0,'SCANNER','',1798896587,1,4,'','','',NULL,1.79889658712799906732e+09,641005192934,0,0,NULL,NULL,NULL);
INSERT INTO "history" VALUES(2,1.79889658713921475412e+09,1.79889658713921475412e+09,'SCANNER','','SIM-ORDER-1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.18672081412044720166982981005655691288','OT','','','','','','',0,0.0,0.0,'SCANNER','',1798896587,0,1,'no_rule','','',NULL,1.79889658713921475412e+09,641005192934,0,0,NULL,NULL,NULL);
CREATE TABLE history_counts (
    entry INTEGER, queue TEXT, derived INTEGER, state TEXT, count INTEGER NOT NULL,
    at REAL NOT NULL,  -- when a mark last entered this state
    PRIMARY KEY (entry, queue, derived, state)
) WITHOUT ROWID;
INSERT INTO "history_counts" VALUES(1,'filter',0,'queued',1,1.79889658713300085073e+09);
INSERT INTO "history_counts" VALUES(1,'pacs',0,'queued',1,1.79889658713300085073e+09);
INSERT INTO "history_counts" VALUES(1,'pacs',1,'queued',0,0.0);
INSERT INTO "history_counts" VALUES(2,'filter',0,'no_rule',1,1.79889658714000129705e+09);
INSERT INTO "history_counts" VALUES(2,'pacs',0,'queued',1,1.79889658714000129705e+09);
CREATE TABLE history_events (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, event TEXT NOT NULL, user TEXT NOT NULL, entry INTEGER,
    queue TEXT NOT NULL, items INTEGER NOT NULL, detail TEXT NOT NULL, touched_at INTEGER DEFAULT 0
);
CREATE TABLE history_marks (
    entry INTEGER, instance INTEGER, queue TEXT, derived INTEGER, state TEXT NOT NULL, version INTEGER NOT NULL,
    exposure REAL, diameter_mm REAL, cut_off REAL, ssde_mgy REAL,  -- at the filter, that version's `job.Dose`
    PRIMARY KEY (entry, instance, queue, derived)
) WITHOUT ROWID;
INSERT INTO "history_marks" VALUES(1,-880832560674123236,'filter',0,'queued',1798896587132553,NULL,NULL,NULL,NULL);
INSERT INTO "history_marks" VALUES(1,-880832560674123236,'pacs',0,'queued',1798896587132553,NULL,NULL,NULL,NULL);
INSERT INTO "history_marks" VALUES(2,4799564315096591693,'filter',0,'no_rule',1798896587139849,NULL,NULL,NULL,NULL);
INSERT INTO "history_marks" VALUES(2,4799564315096591693,'pacs',0,'queued',1798896587139849,NULL,NULL,NULL,NULL);
CREATE TABLE history_minutes (minute INTEGER PRIMARY KEY, received INTEGER NOT NULL, delivered INTEGER NOT NULL);
INSERT INTO "history_minutes" VALUES(29981609,2,0);
CREATE TABLE history_open (entry INTEGER PRIMARY KEY, logged INTEGER NOT NULL);
INSERT INTO "history_open" VALUES(1,0);
INSERT INTO "history_open" VALUES(2,0);
CREATE TABLE holdings (
    queue TEXT, background INTEGER, bytes INTEGER, promised INTEGER, PRIMARY KEY (queue, background)
) WITHOUT ROWID;
INSERT INTO "holdings" VALUES('filter',0,1726,512);
INSERT INTO "holdings" VALUES('pacs',0,3452,512);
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
INSERT INTO "items" VALUES(1,'ct.dcm','pacs','held','refused','status C000, Cannot Understand','',0,'SCANNER',1,1,NULL,0,0,NULL,NULL,1.79889658713374853138e+09,0.0);
INSERT INTO "items" VALUES(2,'ct.dcm','filter','waiting',NULL,'','',0,'SCANNER\lc-nlm\adaptive',1,1,'{"settings": {"filter": "lc-nlm", "method": "adaptive", "strength": "low", "database": null, "database_digest": null, "series_description": null, "series_number": null, "series_number_offset": null, "renamed": null, "filter_measurements": false}, "derived_to": ["pacs"], "fallback_to": [], "rule": "ct"}',0,0,NULL,NULL,1.79889658713391518592e+09,0.0);
INSERT INTO "items" VALUES(3,'ot.dcm','pacs','waiting',NULL,'','',0,'SCANNER',2,3,NULL,0,0,NULL,NULL,1.79889658714003753663e+09,0.0);
CREATE TABLE objects (
    file TEXT PRIMARY KEY, sop_class TEXT NOT NULL, sop_instance TEXT NOT NULL, syntax TEXT NOT NULL,
    study TEXT NOT NULL, series TEXT NOT NULL, accession TEXT NOT NULL, modality TEXT NOT NULL,
    sender TEXT NOT NULL, decoded_bytes INTEGER NOT NULL, received_at REAL NOT NULL, digest BLOB NOT NULL,
    derived INTEGER NOT NULL, superseded INTEGER NOT NULL, size INTEGER DEFAULT 0,
    version INTEGER DEFAULT 0, correction INTEGER DEFAULT 0, framing INTEGER DEFAULT 0, address TEXT DEFAULT '',
    party TEXT DEFAULT '', background INTEGER DEFAULT 0, recent INTEGER DEFAULT 0, source INTEGER DEFAULT 0,
    station TEXT DEFAULT ''
) WITHOUT ROWID;
INSERT INTO "objects" VALUES('ct.dcm','1.2.840.10008.5.1.4.1.1.2','1.2.826.0.1.3680043.8.498.79536813824579274172445871597072426939','1.2.840.10008.1.2.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.10450296363144498705655210693702112236','SIM-ORDER-1','CT','SCANNER',512,1.79889658712799906732e+09,X'B531FFFA0B4AE3FC4E05000000000000',0,0,1726,1798896587132553,0,0,'127.0.0.1','SCANNER\127.0.0.1',0,0,0,'SCANNER');
INSERT INTO "objects" VALUES('ot.dcm','1.2.840.10008.5.1.4.1.1.7','1.2.826.0.1.3680043.8.498.13124546199251798359629423200008746755','1.2.840.10008.1.2.1','1.2.826.0.1.3680043.8.498.59521873126016451587652254273667205869','1.2.826.0.1.3680043.8.498.18672081412044720166982981005655691288','SIM-ORDER-1','OT','SCANNER',512,1.79889658713921475412e+09,X'FC8DD8A90046032A4E05000000000000',0,0,1726,1798896587139849,0,0,'127.0.0.1','SCANNER\127.0.0.1',0,0,0,'SCANNER');
CREATE TABLE protocols (  -- as `records.Protocol`
    id INTEGER PRIMARY KEY, station TEXT, modality TEXT, name TEXT DEFAULT '', serial TEXT DEFAULT '',
    kind TEXT DEFAULT '', kernel TEXT DEFAULT '', thickness_mm REAL DEFAULT 0, phantom_cm INTEGER DEFAULT 0,
    UNIQUE (station, modality, name, serial, kind, kernel, thickness_mm, phantom_cm)
);
INSERT INTO "protocols" VALUES(1,'SCANNER','CT','','','CHEST','',2.0,0);
CREATE TABLE repeats (
    instance INTEGER, party TEXT, arrivals REAL, changes REAL, due_at INTEGER, at INTEGER, PRIMARY KEY (instance, party)
) WITHOUT ROWID;
INSERT INTO "repeats" VALUES(-880832560674123236,'SCANNER\127.0.0.1',1.0,1.0,1798896587,1798896587);
INSERT INTO "repeats" VALUES(4799564315096591693,'SCANNER\127.0.0.1',1.0,1.0,1798896587,1798896587);
CREATE TABLE requested (
    transaction_uid TEXT REFERENCES requests ON DELETE CASCADE, sop_instance TEXT, sop_class TEXT,
    PRIMARY KEY (transaction_uid, sop_instance, sop_class)
) WITHOUT ROWID;
CREATE TABLE requests (
    transaction_uid TEXT PRIMARY KEY, ae_title TEXT NOT NULL, address TEXT NOT NULL, called TEXT NOT NULL,
    at REAL NOT NULL, not_before REAL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE resent (
    decision INTEGER REFERENCES decisions ON DELETE CASCADE, instance INTEGER, PRIMARY KEY (decision, instance)
) WITHOUT ROWID;
CREATE TABLE skipped (  -- by catch-up, and not received since
    series TEXT PRIMARY KEY, at REAL NOT NULL, protocol INTEGER NOT NULL, reason TEXT NOT NULL, touched_at INTEGER
) WITHOUT ROWID;
CREATE TABLE sources (
    series INTEGER, instance INTEGER, state TEXT NOT NULL, at INTEGER, PRIMARY KEY (series, instance)
) WITHOUT ROWID;
INSERT INTO "sources" VALUES(-7796040062608191402,-880832560674123236,'',1798896587);
CREATE TABLE taken (
    instance INTEGER, destination TEXT, version INTEGER DEFAULT 0, offered INTEGER DEFAULT 0, sent INTEGER DEFAULT 0,
    sent_at REAL DEFAULT 0, rejected INTEGER DEFAULT 0, series INTEGER DEFAULT 0, at INTEGER, own INTEGER DEFAULT 0,
    PRIMARY KEY (instance, destination)
) WITHOUT ROWID;
CREATE TABLE versions (
    instance INTEGER, digest INTEGER, version INTEGER NOT NULL, author TEXT NOT NULL, attributes INTEGER,
    pixel_encoding INTEGER, pixels INTEGER, source INTEGER DEFAULT 0, series INTEGER DEFAULT 0,
    subject INTEGER DEFAULT 0, at INTEGER, PRIMARY KEY (instance, digest)
) WITHOUT ROWID;
INSERT INTO "versions" VALUES(-880832560674123236,-2198472807659225786,1798896587132553,'SCANNER\127.0.0.1',2034831777425615513,0,2647417010,0,-7796040062608191402,0,1798896587);
INSERT INTO "versions" VALUES(4799564315096591693,382216069905416287,1798896587139849,'SCANNER\127.0.0.1',5667419709566538804,0,3257032469,0,-7746934651844368267,0,1798896587);
CREATE INDEX objects_by_instance ON objects (sop_instance);
CREATE INDEX items_in_order ON items (queue, state, priority, flow, history_entry, failures, position, not_before);
CREATE INDEX items_by_file ON items (file);
CREATE INDEX items_by_entry ON items (history_entry);
CREATE INDEX items_delayed ON items (delay) WHERE delay IS NOT NULL;
CREATE TRIGGER item_added AFTER INSERT ON items BEGIN 
    INSERT INTO holdings SELECT new.queue, background, size, decoded_bytes * (new.filtering IS NOT NULL)
    FROM objects WHERE file = new.file UNION ALL SELECT value, background, 0, decoded_bytes
    FROM objects, json_each(new.filtering, '$.derived_to') WHERE file = new.file
    ON CONFLICT (queue, background) DO UPDATE
    SET bytes = bytes + excluded.bytes, promised = promised + excluded.promised; END;
CREATE TRIGGER item_deleted AFTER DELETE ON items BEGIN 
    INSERT INTO holdings SELECT old.queue, background, -size, -decoded_bytes * (old.filtering IS NOT NULL)
    FROM objects WHERE file = old.file UNION ALL SELECT value, background, 0, -decoded_bytes
    FROM objects, json_each(old.filtering, '$.derived_to') WHERE file = old.file
    ON CONFLICT (queue, background) DO UPDATE
    SET bytes = bytes + excluded.bytes, promised = promised + excluded.promised; END;
CREATE TRIGGER item_changed AFTER UPDATE OF queue, filtering ON items BEGIN 
    INSERT INTO holdings SELECT old.queue, background, -size, -decoded_bytes * (old.filtering IS NOT NULL)
    FROM objects WHERE file = old.file UNION ALL SELECT value, background, 0, -decoded_bytes
    FROM objects, json_each(old.filtering, '$.derived_to') WHERE file = old.file
    ON CONFLICT (queue, background) DO UPDATE
    SET bytes = bytes + excluded.bytes, promised = promised + excluded.promised; 
    INSERT INTO holdings SELECT new.queue, background, size, decoded_bytes * (new.filtering IS NOT NULL)
    FROM objects WHERE file = new.file UNION ALL SELECT value, background, 0, decoded_bytes
    FROM objects, json_each(new.filtering, '$.derived_to') WHERE file = new.file
    ON CONFLICT (queue, background) DO UPDATE
    SET bytes = bytes + excluded.bytes, promised = promised + excluded.promised; END;
CREATE INDEX decisions_by_series ON decisions (series);
CREATE INDEX decisions_proposed ON decisions (party, study) WHERE state = 'proposed';
CREATE INDEX derived_by_series ON derived_series (series);
CREATE INDEX derived_by_database ON derived_series (database_digest) WHERE database_digest IS NOT NULL;
CREATE INDEX derived_in_trouble ON derived_series (troubled_since) WHERE troubled_since IS NOT NULL;
CREATE INDEX asked_by_transaction ON asked (transaction_uid);
CREATE INDEX archived_by_time ON archived (at);
CREATE INDEX skipped_by_age ON skipped (touched_at);
CREATE INDEX history_by_start ON history (first_at);
CREATE INDEX history_by_time ON history (last_at);
CREATE INDEX history_by_age ON history (touched_at);
CREATE INDEX history_by_series ON history (series);
CREATE INDEX history_by_study ON history (study);
CREATE INDEX history_by_accession ON history (accession);
CREATE INDEX history_by_rule ON history (rule);
CREATE INDEX history_by_sender ON history (sender COLLATE NOCASE);
CREATE INDEX history_to_log ON history_open (entry) WHERE NOT logged;
CREATE INDEX history_events_by_entry ON history_events (entry);
CREATE INDEX history_events_by_time ON history_events (at);
CREATE TRIGGER image_arrived AFTER UPDATE OF last_at ON history BEGIN 
    INSERT INTO history_open VALUES (new.id, 0) ON CONFLICT (entry) DO UPDATE SET logged = 0 WHERE logged;
    UPDATE history SET touched_at = round(steady()) WHERE id = new.id AND touched_at < steady() - 3600; END;
CREATE TRIGGER mark_added AFTER INSERT ON history_marks BEGIN 
    INSERT INTO history_counts VALUES (new.entry, new.queue, new.derived, new.state, 1,
        (julianday() - 2440587.5) * 86400)
    ON CONFLICT (entry, queue, derived, state) DO UPDATE SET count = count + 1, at = excluded.at;
    
    INSERT INTO history_open VALUES (new.entry, 0) ON CONFLICT (entry) DO UPDATE SET logged = 0 WHERE logged;
    UPDATE history SET touched_at = round(steady()) WHERE id = new.entry AND touched_at < steady() - 3600; END;
CREATE TRIGGER mark_moved AFTER UPDATE OF state ON history_marks BEGIN
    UPDATE history_counts SET count = count - 1
    WHERE (entry, queue, derived, state) = (old.entry, old.queue, old.derived, old.state); 
    INSERT INTO history_counts VALUES (new.entry, new.queue, new.derived, new.state, 1,
        (julianday() - 2440587.5) * 86400)
    ON CONFLICT (entry, queue, derived, state) DO UPDATE SET count = count + 1, at = excluded.at;
    
    INSERT INTO history_open VALUES (new.entry, 0) ON CONFLICT (entry) DO UPDATE SET logged = 0 WHERE logged;
    UPDATE history SET touched_at = round(steady()) WHERE id = new.entry AND touched_at < steady() - 3600; END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('items',3);
COMMIT;
