-- A format 1 project after `export` and an `import` of Mechanical Turk results. Never change this file.
BEGIN TRANSACTION;
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, worker TEXT NOT NULL, value TEXT NOT NULL,
    assignment TEXT NOT NULL, rejected_by TEXT, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
INSERT INTO "answers" VALUES(1,1,'a1','Marisol asks.','3K53906FFF99F2A1CEA1',NULL,'2027-01-07 16:01:00');
INSERT INTO "answers" VALUES(2,2,'a2','Marisol oils it.','3K239C8653E0069CCEA2',NULL,'2027-01-07 16:01:00');
INSERT INTO "answers" VALUES(3,3,'a3','asdf','3K9C4E0C6EF19A174DA3','turk','2027-01-07 16:01:00');
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL REFERENCES instructions,
    wanted INTEGER NOT NULL, sample INTEGER NOT NULL
);
INSERT INTO "batches" VALUES(1,'1',1,1,20);
CREATE TABLE claims (worker TEXT PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, until REAL NOT NULL);
CREATE TABLE instructions (version INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "instructions" VALUES(1,'Be brief.');
CREATE TABLE items (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, batch INTEGER NOT NULL REFERENCES batches,
    draw REAL NOT NULL, exported INTEGER NOT NULL DEFAULT 0, candidate_is_b INTEGER, a TEXT, b TEXT,
    conversation TEXT NOT NULL, redrawn INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "items" VALUES(1,'k53906fff99f2a1ce',1,8.55217845469942061775e-01,1,NULL,NULL,NULL,'{"id":"t3","turns":[["Marisol","Case 3. The pump hums."],["bo_7","Oil"]]}',0);
INSERT INTO "items" VALUES(2,'k239c8653e0069cce',1,9.72710361344558682716e-01,1,NULL,NULL,NULL,'{"id":"t0","turns":[["Marisol","Case 0. The pump hums."],["bo_7","Oil"]]}',0);
INSERT INTO "items" VALUES(3,'k9c4e0c6ef19a174d',1,2.39430522720974203743e-01,1,NULL,NULL,NULL,'{"id":"t1","turns":[["Marisol","Case 1. The pump hums."],["bo_7","Oil"]]}',0);
INSERT INTO "items" VALUES(4,'k174377e0268ab913',1,6.06215597622601798377e-01,1,NULL,NULL,NULL,'{"id":"t2","turns":[["Marisol","Case 2. The pump hums."],["bo_7","Oil"]]}',0);
CREATE TABLE project (format INTEGER NOT NULL, kind TEXT NOT NULL, team_token TEXT, lead_token TEXT, secret TEXT);
INSERT INTO "project" VALUES(1,'annotate','team','lead','example');
CREATE TABLE scores (
    id INTEGER PRIMARY KEY, answer INTEGER NOT NULL UNIQUE REFERENCES answers, score INTEGER NOT NULL,
    remark TEXT NOT NULL, scorer TEXT NOT NULL
);
INSERT INTO "scores" VALUES(1,1,4,'Too bare','lee');
INSERT INTO "scores" VALUES(2,2,4,'Too bare','lee');
CREATE INDEX items_by_batch ON items (batch);
CREATE INDEX answers_by_item ON answers (item, worker);
CREATE INDEX answers_by_worker ON answers (worker, item);
CREATE VIEW standing AS
    SELECT *, (SELECT min(id) FROM answers WHERE item = a.item AND worker = a.worker) AS first_id FROM answers a
    WHERE rejected_by IS NULL AND id = (SELECT max(id) FROM answers WHERE item = a.item AND worker = a.worker);
COMMIT;
