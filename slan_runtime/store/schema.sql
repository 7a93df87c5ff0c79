-- Times are milliseconds on the chart's clock. The columns are explained in facts.py.

-- ## The facts, as they came

-- One for each identifier. Elapsed times restart at a readmission, so a discharge closes such a chart.
CREATE TABLE charts (
    id INTEGER PRIMARY KEY,
    patient TEXT NOT NULL,
    type TEXT NOT NULL,
    issuer TEXT NOT NULL,
    issuer_oid TEXT NOT NULL,
    clock TEXT,
    owner INTEGER,  -- the chart that stands for the same patient, which may be this one
    admission_order INTEGER,  -- NULL until an admission names this identifier
    from_files INTEGER NOT NULL DEFAULT 0,  -- whether its rows imply a stay without an admission
    closed INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX open_charts ON charts (patient, type, issuer, issuer_oid) WHERE NOT closed;
CREATE INDEX charts_by_number ON charts (patient);
CREATE INDEX charts_by_owner ON charts (owner);
CREATE INDEX charts_by_admission ON charts (admission_order);

-- Every observation, known to the model or not, so that another model can read it afresh. `name`
-- and `unit` are what the site file made of `label`, so a resend may renew them.
CREATE TABLE rows (
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    time INTEGER NOT NULL,
    visit TEXT NOT NULL,
    label TEXT NOT NULL,
    value NOT NULL,
    revision INTEGER NOT NULL,
    delay INTEGER NOT NULL,
    result_id TEXT NOT NULL,
    dated INTEGER NOT NULL,
    sent_at INTEGER NOT NULL,
    -- These follow the key's columns, or SQLite 3.40's integrity check finds NULLs.
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    id_may_recur INTEGER NOT NULL,
    arrival INTEGER NOT NULL,
    PRIMARY KEY (chart, time, visit, label, value, revision, delay, result_id, dated, sent_at)
) WITHOUT ROWID;
CREATE INDEX versions ON rows (result_id, arrival) WHERE result_id != '';
CREATE INDEX revised_results ON rows (result_id) WHERE result_id != '' AND revision > 0;

-- Static features that came without a time. Theirs here is the beginning of the stay they came in.
CREATE TABLE untimed_rows (
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    time INTEGER NOT NULL,
    visit TEXT NOT NULL,
    label TEXT NOT NULL,
    value NOT NULL,
    revision INTEGER NOT NULL,
    delay INTEGER NOT NULL,
    result_id TEXT NOT NULL,
    dated INTEGER NOT NULL,
    sent_at INTEGER NOT NULL,
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    id_may_recur INTEGER NOT NULL,
    arrival INTEGER NOT NULL,
    PRIMARY KEY (chart, time, visit, label, value, revision, delay, result_id, dated, sent_at)
) WITHOUT ROWID;

CREATE TABLE movements (
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    kind TEXT NOT NULL,
    time INTEGER NOT NULL,
    visit TEXT NOT NULL,
    ward TEXT NOT NULL,
    bed TEXT NOT NULL,
    sent_under TEXT NOT NULL,
    recorded INTEGER NOT NULL,
    until INTEGER NOT NULL,
    setting TEXT NOT NULL,
    part TEXT NOT NULL,
    old_visit TEXT NOT NULL,
    UNIQUE (chart, kind, time, visit, ward, bed, sent_under, recorded, until, setting, part, old_visit)
);
CREATE INDEX listed_stays ON movements (visit) WHERE sent_under = '';

-- Every message repeats these, so each value has one row, with its latest `recorded`.
CREATE TABLE demographics (
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    name TEXT NOT NULL,
    value NOT NULL,
    unit TEXT NOT NULL,
    time INTEGER NOT NULL,
    visit TEXT NOT NULL,
    recorded INTEGER NOT NULL,
    UNIQUE (chart, name, time, visit, value, unit)
);

CREATE TABLE merges (
    replaced INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    remaining INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    recorded INTEGER NOT NULL,
    undo INTEGER NOT NULL,
    mixed INTEGER NOT NULL DEFAULT 0  -- whether format 1 had made one heap of the two charts' rows
);
CREATE INDEX merges_from ON merges (replaced);
CREATE INDEX merges_into ON merges (remaining);

CREATE TABLE visit_moves (
    wrong INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    visit TEXT NOT NULL,
    "right" INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    PRIMARY KEY (wrong, visit)
);

-- One row. `site` is the site file, as JSON, under which the stays were worked out.
CREATE TABLE status (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    last_arrival INTEGER NOT NULL,
    site BLOB,
    stays_outdated INTEGER NOT NULL
);
INSERT INTO status VALUES (1, 1, NULL, 0);

-- ## The audit log

CREATE TABLE models (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, task BLOB NOT NULL);

CREATE TABLE issued (
    id INTEGER PRIMARY KEY,
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    at INTEGER NOT NULL,
    start INTEGER NOT NULL,
    time INTEGER,
    monitored INTEGER,
    risks BLOB NOT NULL,  -- a MessagePack array, with one for each output
    status TEXT NOT NULL,
    alert TEXT NOT NULL,
    rule TEXT NOT NULL,
    cautions TEXT NOT NULL,
    silent INTEGER NOT NULL,
    model INTEGER NOT NULL REFERENCES models
);
CREATE INDEX issued_of_chart ON issued (chart);

-- ## Caches, which follow from the facts

CREATE TABLE stays (
    id INTEGER PRIMARY KEY,
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    name TEXT NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    admitted INTEGER NOT NULL,
    discharged INTEGER NOT NULL,
    by_name INTEGER NOT NULL,
    ward TEXT NOT NULL,
    place TEXT NOT NULL,
    features BLOB NOT NULL,
    hour_zero INTEGER,
    model TEXT,
    backlog_since INTEGER NOT NULL,
    backlog_until INTEGER NOT NULL,
    issued INTEGER NOT NULL
);
CREATE INDEX stays_of_chart ON stays (chart);
CREATE INDEX stays_by_end ON stays (until);

CREATE TABLE steps (
    stay INTEGER NOT NULL REFERENCES stays ON DELETE CASCADE,
    number INTEGER NOT NULL,
    assessment BLOB,
    accumulator BLOB NOT NULL,
    PRIMARY KEY (stay, number)
) WITHOUT ROWID;

CREATE TABLE checkpoints (
    stay INTEGER NOT NULL REFERENCES stays ON DELETE CASCADE,
    number INTEGER NOT NULL,
    lasting INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (stay, number)
);
CREATE INDEX passing_checkpoints ON checkpoints (stay, number) WHERE NOT lasting;
