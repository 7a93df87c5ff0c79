-- Fills the new tables from format 1's, which have been renamed to old_*.
-- 4503599627370496 is clock.NEVER.

INSERT INTO charts (id, patient, type, issuer, issuer_oid, clock, owner, from_files, closed)
SELECT id, patient, '', '', '', clock, id,
    EXISTS (SELECT 1 FROM old_stays WHERE chart = old_charts.id AND place IS NULL), closed
FROM old_charts;

-- A merge moved all to the remaining chart, and left an alias.
INSERT INTO charts (patient, type, issuer, issuer_oid, clock, owner)
SELECT old_aliases.patient, '', '', '', clock, chart
FROM old_aliases JOIN old_charts ON old_charts.id = chart;

INSERT INTO merges (replaced, remaining, recorded, undo, mixed)
SELECT id, owner, 0, 0, 1 FROM charts WHERE id != owner;

UPDATE charts SET issuer = coalesce((
    SELECT min(value) FROM old_events
    WHERE kind = 'authority' AND origin = charts.patient AND chart = charts.owner
), '');

INSERT INTO rows
SELECT chart, time, stay, sent, value, revision, delay, '', delay > 0, 0, name, unit, 0, 0
FROM old_rows;

INSERT INTO untimed_rows
SELECT chart, since, iif(by_name, old_stays.name, ''), old_facts.name || '|' || unit, value,
    revision, 0, '', 0, 0, old_facts.name, unit, 0, 0
FROM old_facts JOIN old_stays ON old_stays.id = stay WHERE NOT old_facts.declared
ON CONFLICT DO NOTHING;

-- A withdrawal removed every value of its time, whichever it named. A later retraction does that.
INSERT OR IGNORE INTO rows
SELECT chart, time, visit, label, '', 3, delay, '', 0, 0, name, unit, 0, 1
FROM rows WHERE revision = 2;

INSERT OR IGNORE INTO untimed_rows
SELECT chart, time, visit, label, '', 3, delay, '', 0, 0, name, unit, 0, 1
FROM untimed_rows WHERE revision = 2;

INSERT INTO movements
SELECT chart, iif(kind = 'cancel', 'cancel ' || name, kind), time, stay,
    iif(kind = 'cancel', '', name), value, origin, recorded, 4503599627370496, '', '', ''
FROM old_events WHERE kind NOT IN ('born', 'authority', 'fact') ORDER BY rowid;

-- Stays tables and discharges by hand were kept only as the stays that they gave.
INSERT OR IGNORE INTO movements
SELECT chart, iif(by_name, 'listed by name', 'listed'), since, name, '', '', '', 0, until, '', '', ''
FROM old_stays WHERE declared AND place IS NULL;

INSERT OR IGNORE INTO movements
SELECT chart, 'discharge', max(max(until, since + 1)), '', '', '', '', 0, 4503599627370496, '', '', ''
FROM old_stays WHERE discharged AND place IS NULL GROUP BY chart, iif(declared, NULL, since);

UPDATE charts SET admission_order = id WHERE id IN (
    SELECT chart FROM movements WHERE kind IN ('admit', 'arrive', 'listed', 'listed by name')
);

INSERT INTO demographics
SELECT chart, iif(kind = 'born', '(birth date)', name), value, '', time, '', recorded
FROM old_events WHERE kind IN ('born', 'fact') ORDER BY recorded, rowid
ON CONFLICT DO UPDATE SET recorded = excluded.recorded;

INSERT OR IGNORE INTO demographics
SELECT chart, old_facts.name, value, unit, since, old_stays.name, 0
FROM old_facts JOIN old_stays ON old_stays.id = stay WHERE old_facts.declared AND place IS NULL;

INSERT INTO models SELECT id, digest, task FROM old_models;

INSERT INTO issued
SELECT id, chart, at, start, time, time, risks, status, alert, '', '', silent, model FROM old_issued;

UPDATE status SET site = (SELECT content FROM old_site), stays_outdated = 1;
