-- What a connection that still has 0.1.0's library can do after the update: nothing that breaks a check.
\set VERBOSITY terse
INSERT INTO lax (a) VALUES (1);
\! touch loaded; while [ -e loaded ]; do sleep 0.1; done

-- Checks of forms that it does not know, on tables that had none.
DELETE FROM later;
TRUNCATE later;
UPDATE later SET n = 2;
INSERT INTO quota VALUES (1);
DELETE FROM cap;

-- DDL that would take rows past a check.
TRUNCATE boats;
DROP TABLE boats;
ALTER TABLE orders ALTER amount TYPE numeric USING 5000;
CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM (30) TO (40) \; INSERT INTO events_3 VALUES (1, 30, 0);
CREATE TABLE events_4 AS SELECT 1 AS id, 40 AS day, 0 AS size
    \; ALTER TABLE events ATTACH PARTITION events_4 FOR VALUES FROM (40) TO (50);
