-- Alerts follow from the readings alone, and come with a rule's text and with cautions.
ALTER TABLE issued DROP COLUMN borne_out;
ALTER TABLE issued ADD COLUMN rule TEXT NOT NULL DEFAULT '';
ALTER TABLE issued ADD COLUMN cautions TEXT NOT NULL DEFAULT '';

-- The caches have another layout, so each stay is replayed from its rows when it is next needed.
DELETE FROM steps;
DELETE FROM cursors;
UPDATE stays SET model = NULL;
