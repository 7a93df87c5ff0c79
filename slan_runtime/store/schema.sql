-- Times are milliseconds on the chart's clock. `steps` and `cursors` are caches, and the rest truth.

-- A patient's rows. Elapsed times restart at a readmission, so a discharge closes such a chart.
CREATE TABLE charts (
    id INTEGER PRIMARY KEY,
    patient TEXT NOT NULL,
    clock TEXT,
    closed INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX open_charts ON charts (patient) WHERE NOT closed;
CREATE INDEX patients ON charts (patient);

-- Every value as it came, known to the model or not, so that another model can read it afresh.
-- `value` is a number or a text, and an empty text where it is missing. `name` and `unit` are what
-- the site file made of `sent`, so they are no part of the key, and a resend may renew them.
CREATE TABLE rows (
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    time INTEGER NOT NULL,
    stay TEXT NOT NULL,
    sent TEXT NOT NULL,
    value NOT NULL,
    revision INTEGER NOT NULL,
    delay INTEGER NOT NULL,
    name TEXT NOT NULL,  -- after the key's columns, or SQLite 3.40's integrity check finds NULLs
    unit TEXT NOT NULL,
    PRIMARY KEY (chart, time, stay, sent, value, revision, delay)
) WITHOUT ROWID;

-- A stay is its chart's rows from `since` up to `until`; if `by_name`, none that name another.
CREATE TABLE stays (
    id INTEGER PRIMARY KEY,
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    name TEXT NOT NULL,
    by_name INTEGER NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    declared INTEGER NOT NULL,
    discharged INTEGER NOT NULL,
    start INTEGER,  -- hour 0 and the model's digest, as the cursors were made
    model TEXT,
    place TEXT,  -- NULL unless the stay follows from `events`
    issued INTEGER NOT NULL  -- whether the chart's last row of `issued` is this stay's current risk
);
CREATE INDEX stays_of_chart ON stays (chart);
CREATE INDEX stays_by_end ON stays (until);
CREATE INDEX declared_stays ON stays (name) WHERE declared;

-- Static features that have no time of their own, and apply from hour 0. Those of a stays table
-- are `declared`, and a later table replaces them; the others are revised as rows are.
CREATE TABLE facts (
    stay INTEGER NOT NULL REFERENCES stays ON DELETE CASCADE,
    declared INTEGER NOT NULL,
    name TEXT NOT NULL,
    value NOT NULL,
    unit TEXT NOT NULL,
    revision INTEGER NOT NULL,
    PRIMARY KEY (stay, declared, name, value, unit, revision)
) WITHOUT ROWID;

-- Movements and static facts from feeds; the columns are those of `Event`.
CREATE TABLE events (
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    kind TEXT NOT NULL,
    time INTEGER NOT NULL,
    stay TEXT NOT NULL,
    name TEXT NOT NULL,
    value NOT NULL,
    origin TEXT NOT NULL,
    recorded INTEGER NOT NULL,
    UNIQUE (chart, kind, time, stay, name, value, origin, recorded)
);

-- Identifiers that were merged into another patient.
CREATE TABLE aliases (
    patient TEXT PRIMARY KEY,
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE
);

-- The site file, as JSON, under which a server last drew the stays from the events.
CREATE TABLE site (id INTEGER PRIMARY KEY CHECK (id = 1), content BLOB NOT NULL);

CREATE TABLE models (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, task BLOB NOT NULL);

-- The audit trail. `start` is the stay's hour 0, and `time` that of its newest reading, if any.
CREATE TABLE issued (
    id INTEGER PRIMARY KEY,
    chart INTEGER NOT NULL REFERENCES charts ON DELETE CASCADE,
    at INTEGER NOT NULL,
    start INTEGER NOT NULL,
    time INTEGER,
    risks BLOB NOT NULL,  -- a MessagePack array, with one for each output
    status TEXT NOT NULL,
    alert TEXT NOT NULL,
    silent INTEGER NOT NULL,
    model INTEGER NOT NULL REFERENCES models,
    rule TEXT NOT NULL DEFAULT '',
    cautions TEXT NOT NULL DEFAULT ''
);
CREATE INDEX issued_of_chart ON issued (chart);

CREATE TABLE steps (
    stay INTEGER NOT NULL REFERENCES stays ON DELETE CASCADE,
    number INTEGER NOT NULL,
    result BLOB,
    tally BLOB NOT NULL,
    PRIMARY KEY (stay, number)
) WITHOUT ROWID;

CREATE TABLE cursors (
    stay INTEGER NOT NULL REFERENCES stays ON DELETE CASCADE,
    number INTEGER NOT NULL,
    checkpoint INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (stay, number)
);
CREATE INDEX passing_cursors ON cursors (stay, number) WHERE NOT checkpoint;
