-- decay_timestamp now reads some texts differently, so whatever stores its results is computed again.
-- A text that it refuses stops the update, which leaves everything as it was.

CREATE FUNCTION _decay_run_as_owner("table" oid, sql text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_run_as_owner';

-- The objects that call decay_timestamp, directly or through users' functions. PostgreSQL does not
-- record what the text of a function's body calls, so that is found by name.
CREATE FUNCTION _decay_timestamp_users() RETURNS TABLE (catalog oid, object oid, subobject integer)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE callers (id, name) AS (
        SELECT oid, proname FROM pg_proc WHERE oid = $name$@extschema@.decay_timestamp(text, text, text)$name$::regprocedure
        UNION
        SELECT p.oid, p.proname FROM callers JOIN pg_proc p ON p.provolatile = 'i' AND p.pronamespace <> 'pg_catalog'::regnamespace
            AND (strpos(lower(p.prosrc), lower(name)) > 0 OR p.prosqlbody IS NOT NULL AND EXISTS (
                SELECT FROM pg_depend WHERE (classid, objid, refclassid, refobjid) = (p.tableoid, p.oid, p.tableoid, id))))
    SELECT classid, objid, objsubid FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid IN (SELECT id FROM callers)
$$;

-- The statements to run, in order. They write only rows that change. REINDEX has no table, since it
-- takes the owner's role by itself.
CREATE FUNCTION _decay_timestamp_repairs() RETURNS TABLE (step integer, "table" oid, sql text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH users AS MATERIALIZED (SELECT * FROM @extschema@._decay_timestamp_users()),
    -- `rewrite` writes rows again as they are, which computes generated columns, routes and checks them.
    tables AS NOT MATERIALIZED (
        SELECT oid AS id, relkind, format('UPDATE %s SET %s', oid::regclass, (
            SELECT string_agg(format('%I = %1$I', attname), ', ') FROM pg_attribute
            WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a')) AS rewrite
        FROM pg_class WHERE NOT pg_is_other_temp_schema(relnamespace))

    SELECT 1, NULL::oid, format('REINDEX INDEX %s', id::regclass), format('index %s', id::regclass)
    FROM tables WHERE relkind = 'i' AND id IN (SELECT object FROM users WHERE catalog = 'pg_class'::regclass)
        AND id IN (SELECT indexrelid FROM pg_index WHERE indisready)
    UNION ALL
    SELECT 2, id, format('%s WHERE pg_catalog.record_image_ne(ROW(%I), ROW((%s)::%s))',
            rewrite, attname, pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod)),
        format('column %I of %s', attname, id::regclass)
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) JOIN tables ON id = adrelid
    WHERE relkind = 'r' AND attgenerated = 's' AND (oid IN (SELECT object FROM users WHERE catalog = 'pg_attrdef'::regclass)
        OR (attrelid, attnum) IN (SELECT object, subobject FROM users WHERE catalog = 'pg_class'::regclass))
    UNION ALL
    SELECT 3, root.id, format('%s WHERE tableoid OPERATOR(pg_catalog.=) %L::pg_catalog.oid AND (%s) IS FALSE',
            root.rewrite, relid::oid, coalesce(pg_get_partition_constraintdef(relid), 'true')),
        format('partition %s', relid)
    FROM tables parent JOIN tables root ON root.id = pg_partition_root(parent.id), pg_partition_tree(parent.id)
    WHERE parent.relkind = 'p' AND isleaf AND parent.id IN (SELECT object FROM users WHERE catalog = 'pg_class'::regclass)
    UNION ALL
    SELECT 4, id, format('%s WHERE (%s) IS FALSE', rewrite, pg_get_expr(conbin, conrelid)), format('constraint %I of %s', conname, id::regclass)
    FROM pg_constraint JOIN tables ON id = conrelid
    WHERE relkind = 'r' AND contype = 'c' AND convalidated AND oid IN (SELECT object FROM users WHERE catalog = 'pg_constraint'::regclass)
    ORDER BY 1, 4
$$;

-- The extension's schema stays on the search path, since users' functions may call ours without it.
DO $$
DECLARE
    repair record;
BEGIN
    FOR repair IN SELECT * FROM _decay_timestamp_repairs() LOOP
        BEGIN
            IF repair."table" IS NULL THEN
                EXECUTE repair.sql;
            ELSE
                SET CONSTRAINTS ALL IMMEDIATE;
                PERFORM _decay_run_as_owner(repair."table", repair.sql);
            END IF;
        EXCEPTION WHEN invalid_datetime_format THEN
            RAISE invalid_datetime_format USING MESSAGE = pg_catalog.format('%s: %s', repair.object, SQLERRM),
                HINT = 'Nothing was changed. Write that time as ISO 8601, such as 2026-04-03T12:00:00Z, and update again.';
        END;
    END LOOP;
END $$;

DROP FUNCTION _decay_timestamp_repairs(), _decay_timestamp_users(), _decay_run_as_owner(oid, text);
