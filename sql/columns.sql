-- Finds the columns that users name, for the functions that take a table.

CREATE OR REPLACE FUNCTION _decay_column("table" regclass, typed text, argument text) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trimmed text := regexp_replace(typed, '^\s+|\s+$', '', 'g');
    candidates name[];
BEGIN
    IF "table" IS NULL OR typed IS NULL THEN
        RAISE null_value_not_allowed USING HINT = 'Pass a name.',
            MESSAGE = format('%s must not be NULL', CASE WHEN "table" IS NULL THEN 'table' ELSE argument END);
    END IF;
    -- The name as it is, else quoted, else in any letter case.
    SELECT array_agg(attname ORDER BY attnum) INTO candidates
    FROM pg_attribute,
        LATERAL (SELECT CASE WHEN attname = typed THEN 1
            WHEN trimmed IN (attname, '"' || replace(attname, '"', '""') || '"') THEN 2
            WHEN @extschema@._decay_name_key(attname::text) = @extschema@._decay_name_key(typed) THEN 3 END) match (distance)
    WHERE attrelid = "table" AND attnum > 0 AND NOT attisdropped AND distance IS NOT NULL
    GROUP BY distance ORDER BY distance LIMIT 1;
    IF candidates IS NULL THEN
        RAISE undefined_column USING MESSAGE = format('%s: %s has no column "%s"', argument, "table", typed),
            HINT = (SELECT format('Its columns are %s.', string_agg(attname, ', ' ORDER BY attnum))
                    FROM pg_attribute WHERE attrelid = "table" AND attnum > 0 AND NOT attisdropped);
    ELSIF cardinality(candidates) > 1 THEN
        RAISE ambiguous_column USING MESSAGE = format('%s: "%s" fits several columns of %s', argument, typed, "table"),
            HINT = format('Spell it exactly as one of %s.', array_to_string(candidates, ', '));
    END IF;
    RETURN candidates[1];
END $$;
COMMENT ON FUNCTION _decay_column(regclass, text, text) IS 'internal: the column that a user means';

CREATE OR REPLACE FUNCTION _decay_column_type("table" regclass, column_name name) RETURNS regtype
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE types (id, depth) AS (
        SELECT atttypid, 0 FROM pg_attribute WHERE attrelid = "table" AND attname = column_name
        UNION ALL SELECT typbasetype, depth + 1 FROM types JOIN pg_type ON oid = id AND typtype = 'd')
    SELECT id FROM types ORDER BY depth DESC LIMIT 1
$$;
COMMENT ON FUNCTION _decay_column_type(regclass, name) IS 'internal: the type of a column, under any domains';
