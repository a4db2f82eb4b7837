-- The tables that writes.txt writes, and plain SQL that says what became of its rows.
CREATE EXTENSION croft_checks;
SET ROLE owner;
\ir ../fixtures/0.1.0/setup.sql

-- A guard reads `boats`, which has no check of its own.
CREATE TABLE depot.boats AS SELECT 1 AS id;
CREATE TABLE depot.crew AS SELECT 1 AS boat;
SELECT croft.add_check('depot.crew', 'boat IN (SELECT id FROM depot.boats)', guard => true);
SELECT croft.add_check('depot.crew', 'min_rows(1)');

-- These get their checks after the update.
CREATE TABLE depot.later AS SELECT 1 AS n;
CREATE TABLE depot.quota AS SELECT 1 AS n;
CREATE TABLE depot.cap AS SELECT 1 AS n;

SET search_path = depot;

CREATE VIEW places AS
SELECT id, CASE WHEN bool_and(is_kept) THEN 'kept' WHEN bool_or(is_kept) THEN 'split' ELSE 'aside' END AS place
FROM (SELECT id, true FROM orders UNION ALL SELECT id, true FROM customers UNION ALL SELECT entry, true FROM ledger
      UNION ALL SELECT seat, true FROM seats UNION ALL SELECT id, true FROM loads UNION ALL SELECT a, true FROM lax
      UNION ALL SELECT id, true FROM feed UNION ALL SELECT id, true FROM events
      UNION ALL SELECT id, false FROM feed_quarantine UNION ALL SELECT id, false FROM events_quarantine) r (id, is_kept)
WHERE id > 1000
GROUP BY id;

CREATE VIEW breaches AS
SELECT 'orders' FROM orders
WHERE amount NOT BETWEEN 0 AND 999 OR state = 'void' OR customer NOT IN (SELECT id FROM customers)
UNION ALL SELECT 'orders' FROM orders GROUP BY id HAVING count(*) > 1
UNION ALL SELECT 'customers' FROM customers GROUP BY lower(email) HAVING count(*) > 1 OR lower(email) IS NULL
UNION ALL SELECT 'ledger' FROM ledger GROUP BY entry HAVING sum(amount) <> 0 OR max(amount) >= 500
UNION ALL SELECT 'seats' FROM seats GROUP BY seat HAVING count(*) > 1 OR max(customer) = 99
UNION ALL SELECT 'loads' FROM loads GROUP BY id HAVING count(*) > 1 OR max(value) IS DISTINCT FROM 1
UNION ALL SELECT 'lax' FROM lax WHERE a < -1 OR d < 0 OR e < 0
UNION ALL SELECT 'feed' FROM feed GROUP BY id HAVING count(*) > 1 OR min(price) < 0 OR count(sku) = 0
UNION ALL SELECT 'events' FROM events GROUP BY id HAVING count(*) > 1 OR min(size) NOT BETWEEN 0 AND 99
UNION ALL SELECT 'crew' WHERE NOT EXISTS (SELECT FROM crew JOIN boats ON id = boat);
