-- A small shop's orders under croft_checks. `make demo` runs this on a throwaway cluster.
\set ON_ERROR_STOP on
\set ECHO queries
\set SHOW_CONTEXT never
\pset footer off

\echo '\n== 1. Two tables, and the checks on orders: a key, two rules that reject, and one that warns\n'
CREATE EXTENSION croft_checks;
CREATE TABLE customers (id int PRIMARY KEY, name text);
INSERT INTO customers VALUES (1, 'Ada'), (2, 'Ben'), (3, 'Chloe');
CREATE TABLE orders (id int, customer int, amount numeric, email text);

\o /dev/null
SELECT croft.set_key('orders', '{id}');
SELECT croft.add_check('orders', 'amount > 0');
SELECT croft.add_check('orders', 'customer IN (SELECT id FROM customers)', name => 'known_customer');
SELECT croft.add_check('orders', 'not_null(email)', on_failure => 'warn',
                       message => 'These customers will get no receipt.');
\o
SELECT name, rule, on_failure FROM croft.checks ORDER BY name;

\echo '== 2. A good load\n'
INSERT INTO orders VALUES
    (101, 1, 24.90, 'ada@example.com'),
    (102, 2,  8.50, 'ben@example.com');

\echo '\n== 3. A warning: the load is written, and says what is wrong with it\n'
INSERT INTO orders VALUES
    (103, 3, 61.00, NULL),
    (104, 1, 12.00, 'ada@example.com');

\echo '\n== 4. A rejected load: one error names every failing check, and nothing is written\n'
\set ON_ERROR_STOP off
INSERT INTO orders VALUES
    (105, 2,  -5.00, 'ben@example.com'),
    (106, 9,  30.00, 'dev@example.com'),
    (107, 3, -18.75, 'chloe@example.com'),
    (108, 1,  42.00, 'ada@example.com');
\set ON_ERROR_STOP on
SELECT * FROM orders ORDER BY id;

\echo '== 5. Quarantine: the same load again, with its bad rows set aside\n'
\o /dev/null
SELECT croft.add_check('orders', 'amount > 0', on_failure => 'quarantine');
SELECT croft.add_check('orders', 'customer IN (SELECT id FROM customers)', name => 'known_customer',
                       on_failure => 'quarantine');
\o
INSERT INTO orders VALUES
    (105, 2,  -5.00, 'ben@example.com'),
    (106, 9,  30.00, 'dev@example.com'),
    (107, 3, -18.75, 'chloe@example.com'),
    (108, 1,  42.00, 'ada@example.com');
SELECT id, customer, amount, croft_checks FROM orders_quarantine ORDER BY croft_id;

\echo '== 6. Repair the rows that were set aside, and replay them into the table\n'
UPDATE orders_quarantine SET amount = -amount WHERE amount < 0;
INSERT INTO customers VALUES (9, 'Dev');
SELECT * FROM croft.replay('orders');
SELECT * FROM orders ORDER BY id;

\echo '== 7. An assertion: one condition over two tables, judged whichever of them is written\n'
CREATE TABLE refunds (order_id int, amount numeric);
CREATE INDEX ON refunds (order_id);
SELECT croft.add_assertion('refunds_within_order', $$ NOT EXISTS (
    SELECT o.id, o.amount FROM orders o
    WHERE o.amount < (SELECT coalesce(sum(r.amount), 0) FROM refunds r WHERE r.order_id = o.id)) $$);
INSERT INTO refunds VALUES (101, 20.00);
\set ON_ERROR_STOP off
INSERT INTO refunds VALUES (101, 10.00);
UPDATE orders SET amount = 15.00 WHERE id = 101;
\set ON_ERROR_STOP on

\echo '\n== 8. Explain: what each kind of write has to read to keep that assertion true'
\echo '   (totals are running sums, which the check keeps for large groups)\n'
SELECT written, event, reads FROM croft.explain('orders', 'refunds_within_order');

\echo '== 9. A rule on changes: an order is paid before it is sent\n'
ALTER TABLE orders ADD COLUMN status text DEFAULT 'new';
SELECT croft.add_check('orders', $$transitions(status, start => 'new', 'new' => 'paid', 'paid' => 'sent')$$);
UPDATE orders SET status = 'paid' WHERE id = 101;
UPDATE orders SET status = 'sent' WHERE id = 101;
\set ON_ERROR_STOP off
UPDATE orders SET status = 'sent' WHERE id = 102;
\set ON_ERROR_STOP on

\echo '\n== Next: docs/concepts.md, or SELECT croft.help() in psql'
