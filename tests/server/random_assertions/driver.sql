SET jit = off;

CREATE PROCEDURE kept(writes text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE writes;
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
END $$;

CREATE PROCEDURE undone(writes text, judged boolean) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE writes;
    PERFORM croft.check_now() WHERE judged;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' OR check_violation THEN
END $$;

CREATE PROCEDURE judged_early() LANGUAGE plpgsql AS $$
BEGIN
    PERFORM croft.check_now();
EXCEPTION WHEN check_violation THEN
END $$;

-- The first of these after which the rule holds, by holds(). Changes nothing.
CREATE FUNCTION first_fit(fills text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fill text;
    fits boolean;
BEGIN
    FOREACH fill IN ARRAY fills LOOP
        BEGIN
            EXECUTE fill;
            fits := holds();
            RAISE SQLSTATE 'UNDO0';
        EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
            IF fits THEN RETURN fill; END IF;
        END;
    END LOOP;
    RETURN NULL;
END $$;

-- With no check in place: a letter for each transaction, to say that it should pass, fail, or be left
-- out. Most are left out while passes far outnumber failures. Changes nothing.
CREATE FUNCTION foresee(transactions text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    writes text;
    verdict text;
    verdicts text := '';
    surplus int := 0;
BEGIN
    FOREACH writes IN ARRAY transactions LOOP
        BEGIN
            EXECUTE writes;
            verdict := CASE WHEN NOT holds() THEN 'f' WHEN surplus < 8 OR length(verdicts) % 3 = 0 THEN 'p' ELSE '-' END;
            IF verdict <> 'p' THEN RAISE SQLSTATE 'UNDO0'; END IF;
        EXCEPTION
            WHEN SQLSTATE 'UNDO0' THEN
            WHEN integrity_constraint_violation THEN verdict := '-';
        END;
        verdicts := verdicts || verdict;
        surplus := surplus + CASE verdict WHEN 'p' THEN 1 WHEN 'f' THEN -2 ELSE 0 END;
        IF length(verdicts) = 40 AND verdicts !~ 'f' THEN EXIT; END IF;
    END LOOP;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
    RETURN verdicts;
END $$;

-- With the check in place: the first transaction that does not end as foreseen, which is undone.
CREATE FUNCTION first_surprise(transactions text[], verdicts text, OUT place int, OUT outcome text)
LANGUAGE plpgsql AS $$
BEGIN
    FOR step IN 1..cardinality(transactions) LOOP
        place := step - 1;
        BEGIN
            EXECUTE transactions[step];
            PERFORM croft.check_now();
            IF substr(verdicts, step, 1) = 'f' THEN RAISE 'it passed'; END IF;
        EXCEPTION WHEN OTHERS THEN
            outcome := SQLSTATE || ' ' || SQLERRM;
            IF substr(verdicts, step, 1) = 'p' OR outcome NOT LIKE '23514 CHECK_FAILED%' THEN RETURN; END IF;
        END;
    END LOOP;
    place := NULL;
END $$;
