-- Pairs of writes that break a rule only together. One comes from each release's library, so the two
-- must take locks that meet. Each race has a schema of its own.
CREATE TABLE races AS
SELECT 'race_' || row_number() OVER () AS schema, rule, guard, deferred, partitioned, leader, first, second, breach
FROM (VALUES
    ('unique(k)', false, 'INSERT INTO t VALUES (7)', 'INSERT INTO t VALUES (7)',
     'SELECT FROM t GROUP BY k HAVING count(*) > 1'),
    ('unique(s, n)', false, 'INSERT INTO t VALUES (7, 1, ''x'')', 'UPDATE t SET s = ''x'' WHERE k = 1',
     'SELECT FROM t WHERE s = ''x'' HAVING count(*) > 1'),
    ('unique(k)', false, 'INSERT INTO t SELECT generate_series(7, 3000)', 'INSERT INTO t VALUES (7)',
     'SELECT FROM t GROUP BY k HAVING count(*) > 1'),
    ('per_group(k, sum(n) < 10)', false, 'INSERT INTO t VALUES (1, 5)', 'INSERT INTO t VALUES (1, 5)',
     'SELECT FROM t GROUP BY k HAVING sum(n) >= 10'),
    ('whole_table(sum(n) < 10)', false, 'INSERT INTO t VALUES (1, 5)', 'INSERT INTO t VALUES (2, 5)',
     'SELECT FROM t HAVING sum(n) >= 10'),
    ('min_rows(1)', false, 'DELETE FROM t WHERE k = 1', 'DELETE FROM t WHERE k = 2', 'SELECT FROM t HAVING count(*) = 0'),
    ('k IN (SELECT id FROM p)', true, 'INSERT INTO t VALUES (3)', 'DELETE FROM p WHERE id = 3',
     'SELECT k FROM t EXCEPT SELECT id FROM p'),
    ('k IN (SELECT id FROM p)', true, 'DELETE FROM p WHERE id = 3', 'INSERT INTO t VALUES (3)',
     'SELECT k FROM t EXCEPT SELECT id FROM p'),
    ('NOT EXISTS (SELECT FROM t o WHERE o.k = t.k AND o.n <> t.n)', true,
     'INSERT INTO t VALUES (7, 1)', 'INSERT INTO t VALUES (7, 2)', 'SELECT FROM t GROUP BY k HAVING count(*) > 1'),
    ('per_group(k, count(*) <= (SELECT room FROM p WHERE id = k))', true,
     'INSERT INTO t VALUES (1)', 'UPDATE p SET room = 1 WHERE id = 1',
     'SELECT FROM p WHERE room < (SELECT count(*) FROM t WHERE k = id)'),
    ('per_group(k, count(*) <= (SELECT room FROM p WHERE id = k))', true,
     'UPDATE p SET room = 1 WHERE id = 1', 'INSERT INTO t VALUES (1)',
     'SELECT FROM p WHERE room < (SELECT count(*) FROM t WHERE k = id)')
) r (rule, guard, first, second, breach),
(VALUES (false, false), (true, true)) v (deferred, partitioned), (VALUES ('old'), ('new')) l (leader);

SELECT format($$
    CREATE SCHEMA %1$s; SET search_path = %1$s;
    CREATE TABLE p (id int PRIMARY KEY, room int); INSERT INTO p VALUES (1, 2), (2, 2), (3, 2);
    CREATE TABLE t (k int, n int, s text) %2$s;
    CREATE INDEX ON t (k); INSERT INTO t VALUES (1, 1), (2, 1);
    SELECT croft.add_check('t', %3$L, guard => %4$L, deferred => %5$L)$$,
    schema, CASE WHEN partitioned THEN 'PARTITION BY LIST (k); CREATE TABLE t0 PARTITION OF t DEFAULT' END,
    rule, guard, deferred)
FROM races \gexec
