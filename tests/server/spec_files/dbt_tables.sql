-- The tables that dbt_verdicts.txt judges, in the order of its letters, and one to compare them with.
CREATE TABLE empty (id int, grp text, code text, lo int, hi int, day date, ratio real, pad char(4));
CREATE TABLE single (LIKE empty);
CREATE TABLE clean (LIKE empty);
CREATE TABLE blanks (LIKE empty);
CREATE TABLE holes (LIKE empty);
CREATE TABLE dirty (LIKE empty);
CREATE TABLE other (LIKE empty);

INSERT INTO single VALUES (1, 'a', 'ab', 1, 1, '2024-01-01', 0.1, 'ab');
INSERT INTO clean VALUES
    (1, 'a', 'ab',    0, 1, '2024-01-01', 0,    'ab'),
    (2, 'a', 'cd',    1, 2, '2024-01-02', 0.05, 'ab'),
    (3, 'b', 'it''s', 2, 3, '2024-01-03', 0,    'ab'),
    (4, 'b', 'ef',    3, 4, '2024-01-04', 0,    'ab');
INSERT INTO blanks SELECT * FROM clean;
INSERT INTO blanks (id) VALUES (NULL), (NULL);
INSERT INTO holes VALUES
    (1,    'a',  NULL, 0,    NULL, '2024-01-01', NULL, NULL),
    (1,    NULL, NULL, NULL, 2,    NULL,         NULL, NULL),
    (NULL, 'b',  'ab', 5,    6,    '2024-01-04', 0,    'ab');
INSERT INTO dirty VALUES
    (0, 'a', 'AB', 0, 5, '2024-03-09', 2,     'abcd'),
    (9, 'a', 'ab', 4, 6, '2024-01-01', 0.051, 'x'),
    (9, 'a', 'ab', 7, 7, '2024-01-02', 0,     'x'),
    (9, 'b', ' ',  9, 8, '2023-12-31', 0,     'x'),
    (7, 'c', '',   9, 9, '2024-01-07', 0,     'x');
INSERT INTO other SELECT * FROM clean;
UPDATE other SET ratio = 0.051 WHERE id = 2;
