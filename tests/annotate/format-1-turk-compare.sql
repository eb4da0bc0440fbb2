-- A format 1 project after `export` and an `import` of Mechanical Turk results. Never change this file.
BEGIN TRANSACTION;
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, worker TEXT NOT NULL, value TEXT NOT NULL,
    assignment TEXT NOT NULL, rejected_by TEXT, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
INSERT INTO "answers" VALUES(1,1,'a1','6','3K6BC7CDF1C6AEDF72A1',NULL,'2027-01-07 16:01:00');
INSERT INTO "answers" VALUES(2,1,'a2','7','3K6BC7CDF1C6AEDF72A2',NULL,'2027-01-07 16:01:00');
INSERT INTO "answers" VALUES(3,1,'a3','5','3K6BC7CDF1C6AEDF72A3',NULL,'2027-01-07 16:01:00');
INSERT INTO "answers" VALUES(4,2,'a1','1','3K1E289CC47E3D7FCDA1','turk','2027-01-07 16:01:00');
INSERT INTO "answers" VALUES(5,2,'a2','3','3K1E289CC47E3D7FCDA2',NULL,'2027-01-07 16:01:00');
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL REFERENCES instructions,
    wanted INTEGER NOT NULL, sample INTEGER NOT NULL
);
INSERT INTO "batches" VALUES(1,'threads',1,3,0);
CREATE TABLE claims (worker TEXT PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, until REAL NOT NULL);
CREATE TABLE instructions (version INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "instructions" VALUES(1,'Be fair.');
CREATE TABLE items (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, batch INTEGER NOT NULL REFERENCES batches,
    draw REAL NOT NULL, exported INTEGER NOT NULL DEFAULT 0, candidate_is_b INTEGER, a TEXT, b TEXT,
    conversation TEXT NOT NULL, redrawn INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "items" VALUES(1,'k6bc7cdf1c6aedf72',1,2.26927195791523761414e-01,1,1,'Elm 1.','Oak 1.','{"id":"t1","turns":[["Marisol","Case 1. The pump hums."],["bo_7","Oil"]]}',0);
INSERT INTO "items" VALUES(2,'k1e289cc47e3d7fcd',1,9.88946227508871067435e-01,1,0,'Oak 0.','Elm 0.','{"id":"t0","turns":[["Marisol","Case 0. The pump hums."],["bo_7","Oil"]]}',0);
CREATE TABLE project (format INTEGER NOT NULL, kind TEXT NOT NULL, team_token TEXT, lead_token TEXT, secret TEXT);
INSERT INTO "project" VALUES(1,'compare','team','lead','example');
CREATE TABLE scores (
    id INTEGER PRIMARY KEY, answer INTEGER NOT NULL UNIQUE REFERENCES answers, score INTEGER NOT NULL,
    remark TEXT NOT NULL, scorer TEXT NOT NULL
);
CREATE INDEX items_by_batch ON items (batch);
CREATE INDEX answers_by_item ON answers (item, worker);
CREATE INDEX answers_by_worker ON answers (worker, item);
CREATE VIEW standing AS
    SELECT *, (SELECT min(id) FROM answers WHERE item = a.item AND worker = a.worker) AS first_id FROM answers a
    WHERE rejected_by IS NULL AND id = (SELECT max(id) FROM answers WHERE item = a.item AND worker = a.worker);
COMMIT;
