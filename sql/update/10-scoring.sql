-- Configuration, scoring, times and tuning.

CREATE FUNCTION _decay_valid_curve(text) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_valid_curve';
COMMENT ON FUNCTION _decay_valid_curve(text) IS 'internal: checks the name of a curve';
ALTER TABLE decay_profiles ADD default_curve text NOT NULL DEFAULT 'exp' CHECK (_decay_valid_curve(default_curve));
COMMENT ON COLUMN decay_profiles.default_curve IS 'for notes whose type is NULL or not configured';

-- An index or a generated column on a function that is not immutable could not be restored from a dump.
ALTER FUNCTION decay_score_with(float8, timestamptz, anyenum, timestamptz, jsonb) STABLE;
CREATE FUNCTION _decay_refuse_stored_enum_scores() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored text := (
        SELECT string_agg(DISTINCT pg_describe_object(classid, objid, 0), ', ') FROM pg_depend
        WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = $name$@extschema@.decay_score_with(float8, timestamptz, anyenum, timestamptz, jsonb)$name$::regprocedure
          AND (classid = 'pg_class'::regclass AND objid IN (SELECT oid FROM pg_class WHERE relkind IN ('i', 'I', 'p'))
            OR classid = 'pg_attrdef'::regclass AND objid IN (
                SELECT oid FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE attgenerated <> '')));
BEGIN
    IF stored IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('decay_score_with of an enum is not immutable, but its results are stored by %s', stored),
            HINT = 'Drop those, or define them with a text type, such as CASE kind WHEN ''law'' THEN ''law'' END. Then update again.';
    END IF;
END $$;
SELECT _decay_refuse_stored_enum_scores();
DROP FUNCTION _decay_refuse_stored_enum_scores();

\ir ../timestamp.sql

\ir ../tuning.sql

\ir ../columns.sql
