-- Supersession. These functions check a table and define its triggers, which do the work in Rust.

CREATE FUNCTION decay_current(ts timestamptz, superseded_at timestamptz, as_of timestamptz) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_current';
COMMENT ON FUNCTION decay_current IS 'whether a row existed at as_of and was not yet replaced';

-- Only running transactions need these rows, so the table is neither logged nor dumped.
CREATE UNLOGGED TABLE _decay_locks (tracked oid, hash bigint, holder xid8 NOT NULL, PRIMARY KEY (tracked, hash));
COMMENT ON TABLE _decay_locks IS 'internal: one row for each key that writers of a tracked table take turns on';

CREATE FUNCTION _decay_supersede() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'decay_supersede';
COMMENT ON FUNCTION _decay_supersede IS 'internal: keeps superseded_at right';

CREATE FUNCTION _decay_fill("table" regclass) RETURNS void
    LANGUAGE c SET row_security = off SET jit = off AS 'MODULE_PATHNAME', 'decay_fill';
COMMENT ON FUNCTION _decay_fill IS 'internal: sets superseded_at in every row';

CREATE FUNCTION _decay_forget_locks() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM @extschema@._decay_locks l
    WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = l.tracked AND tgname = 'decay_supersession')
$$;
COMMENT ON FUNCTION _decay_forget_locks IS 'internal: drops the locks of tables that are no longer tracked';

CREATE FUNCTION _decay_take_table("table" regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class pg_class := (SELECT c FROM pg_class c WHERE oid = "table");
BEGIN
    IF class.relkind IS NULL OR class.relkind NOT IN ('r', 'p') THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', coalesce("table"::text, 'NULL')),
            HINT = 'Name the table that holds the notes.';
    ELSIF NOT pg_has_role(class.relowner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', "table"),
            HINT = format('Run this as %s.', class.relowner::regrole);
    END IF;
    EXECUTE format('LOCK TABLE %s', "table");
END $$;
COMMENT ON FUNCTION _decay_take_table IS 'internal: locks a table for its owner';

CREATE FUNCTION _decay_set_indexes("table" regclass, definitions text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    index record;
BEGIN
    -- An index's name says what it is for, and holds a hash of its definition.
    FOR index IN
        SELECT existing.id, definition, prefix
        FROM (SELECT indexrelid::regclass, left(relname, 27) FROM pg_index JOIN pg_class ON oid = indexrelid
              WHERE indrelid = "table" AND relname ~ '^decay_supersession_[0-9a-f]{8}_\d+$') existing (id, prefix)
        FULL JOIN (SELECT d, 'decay_supersession_' || left(encode(sha256(convert_to(d, 'UTF8')), 'hex'), 8)
                   FROM unnest(definitions) d WHERE d IS NOT NULL) wanted (definition, prefix) USING (prefix)
    LOOP
        IF index.definition IS NULL THEN
            EXECUTE format('DROP INDEX %s', index.id);
        ELSIF index.id IS NULL THEN
            EXECUTE format('CREATE INDEX %I ON %s %s', index.prefix || '_' || "table"::oid, "table", index.definition);
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION _decay_set_indexes IS 'internal: gives a table just these indexes for supersession';

CREATE FUNCTION _decay_define_supersession("table" regclass, ts text, key text[], link text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    ts_column name; link_column name; id_column name; culprit name;
    key_columns name[]; primary_key name[]; ordering name[]; listed name[];
    time_type regtype;
    existing record;
BEGIN
    PERFORM @extschema@._decay_take_table("table");
    IF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE invalid_transaction_state USING HINT = 'Call it after BEGIN ISOLATION LEVEL READ COMMITTED.',
            MESSAGE = format('cannot start tracking under %s, which may not see every row', current_setting('transaction_isolation'));
    END IF;

    ts_column := @extschema@._decay_column("table", ts, 'ts');
    key_columns := ARRAY(SELECT c FROM unnest(key) WITH ORDINALITY given (typed, place),
        @extschema@._decay_column("table", typed, 'key') c GROUP BY c ORDER BY min(place));
    link_column := CASE WHEN link IS NOT NULL THEN @extschema@._decay_column("table", link, 'link') END;
    primary_key := ARRAY(SELECT attname FROM pg_constraint, unnest(conkey) WITH ORDINALITY given (number, place), pg_attribute
        WHERE conrelid = "table" AND contype = 'p' AND attrelid = conrelid AND attnum = number ORDER BY place);
    ordering := ts_column || array_remove(primary_key, ts_column);
    time_type := @extschema@._decay_column_type("table", ts_column);

    IF key_columns = '{}' AND link IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'neither key nor link is given',
            HINT = 'Pass key => ARRAY[''a'', ''b''], link => ''c'', or both.';
    ELSIF 'superseded_at' = ANY (ordering || key_columns || link_column) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'superseded_at cannot be the time, a key or the link',
            HINT = 'It is the column that tracking fills in.';
    ELSIF time_type NOT IN ('timestamptz'::regtype, 'timestamp', 'date') THEN
        RAISE datatype_mismatch USING MESSAGE = format('ts: column "%s" has type %s', ts_column, time_type),
            HINT = 'Name a timestamptz, timestamp or date column.';
    ELSIF primary_key = '{}' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s has no primary key', "table"),
            HINT = 'Add one. It names rows, and orders those with equal times.';
    END IF;
    FOREACH culprit IN ARRAY ordering || key_columns LOOP
        BEGIN
            EXECUTE format('SELECT NULL::%s ORDER BY 1', @extschema@._decay_column_type("table", culprit));
        EXCEPTION WHEN undefined_function THEN
            RAISE datatype_mismatch USING HINT = 'Name columns that a B-tree can index.', MESSAGE = format(
                'key: column "%s" has type %s, which has no order', culprit, @extschema@._decay_column_type("table", culprit));
        END;
        IF culprit = ANY (primary_key) AND (SELECT typtype = 'b' AND typnamespace <> 'pg_catalog'::regnamespace
                FROM pg_type WHERE oid = @extschema@._decay_column_type("table", culprit)) THEN
            RAISE datatype_mismatch USING HINT = 'Use a primary key of built-in types, such as bigint, text or uuid.',
                MESSAGE = format('primary key column "%s" has type %s', culprit, @extschema@._decay_column_type("table", culprit));
        END IF;
    END LOOP;
    IF link IS NOT NULL THEN
        id_column := ordering[2];
        IF cardinality(ordering) <> 2 THEN
            RAISE datatype_mismatch USING HINT = 'A link needs a primary key of one column, or of one column and the time.',
                MESSAGE = format('link: column "%s" cannot hold the primary key (%s)', link_column, array_to_string(primary_key, ', '));
        ELSIF link_column = id_column OR (SELECT count(DISTINCT CASE WHEN t IN ('int2'::regtype, 'int4') THEN 'int8'
                WHEN t = 'varchar'::regtype THEN 'text' ELSE t END)
                FROM unnest(ARRAY[link_column, id_column]) c, @extschema@._decay_column_type("table", c) t) > 1 THEN
            RAISE datatype_mismatch USING MESSAGE = format('link: column "%s" cannot hold another row''s "%s"', link_column, id_column),
                HINT = format('Name another column of type %s.', @extschema@._decay_column_type("table", id_column));
        ELSIF (SELECT count(DISTINCT attcollation) FROM pg_attribute WHERE attrelid = "table" AND attname IN (link_column, id_column)) > 1 THEN
            RAISE collation_mismatch USING MESSAGE = format('link: column "%s" has another collation than "%s"', link_column, id_column),
                HINT = 'Give both the same one with ALTER TABLE ... ALTER ... TYPE ... COLLATE.';
        END IF;
    END IF;

    IF @extschema@._decay_column_type("table", 'superseded_at') IS NULL THEN
        EXECUTE format('ALTER TABLE %s ADD superseded_at %s', "table", time_type);
        EXECUTE format('COMMENT ON COLUMN %s.superseded_at IS %L', "table", 'added by decay_track_supersession');
    ELSE
        -- A column that holds times of the user's own must not be overwritten.
        SELECT atttypid = time_type AS fits, col_description(attrelid, attnum) = 'added by decay_track_supersession'
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = "table" AND tgname = 'decay_supersession') AS is_free
        INTO existing FROM pg_attribute WHERE attrelid = "table" AND attname = 'superseded_at';
        IF existing.is_free IS NOT TRUE THEN
            EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s WHERE superseded_at IS NOT NULL)', "table") INTO existing.is_free;
        END IF;
        IF NOT (existing.fits AND existing.is_free) THEN
            RAISE duplicate_column USING MESSAGE = format('%s already has a column "superseded_at" of its own', "table"),
                HINT = format('Rename it, or make it a %s column that is NULL in every row.', time_type);
        END IF;
    END IF;

    PERFORM @extschema@._decay_set_indexes("table", ARRAY[
        (SELECT '(' || string_agg(quote_ident(c), ', ' ORDER BY place) || ')'
         FROM unnest(key_columns || ordering) WITH ORDINALITY given (c, place) WHERE key_columns <> '{}'),
        CASE WHEN link IS NOT NULL THEN format('(%1$I, %2$I) WHERE %1$I IS NOT NULL', link_column, ts_column) END]);

    -- The first trigger's list of columns is where the definition is kept. An update needs the
    -- second one, because such a list misses what BEFORE triggers change.
    listed := ARRAY(SELECT DISTINCT c FROM unnest(ordering || key_columns || link_column || 'superseded_at'::name) c WHERE c IS NOT NULL);
    EXECUTE (SELECT format($sql$
        CREATE OR REPLACE TRIGGER decay_supersession AFTER INSERT OR DELETE OR UPDATE OF %2$s ON %1$s
            FOR EACH ROW EXECUTE FUNCTION %6$s(%5$L);
        CREATE OR REPLACE TRIGGER decay_supersession_update AFTER UPDATE ON %1$s
            FOR EACH ROW WHEN (record_image_ne(ROW(%3$s), ROW(%4$s))) EXECUTE FUNCTION %6$s() $sql$,
        "table", string_agg(quote_ident(c), ', '), string_agg('OLD.' || quote_ident(c), ', '), string_agg('NEW.' || quote_ident(c), ', '),
        jsonb_build_object(
            'superseded_at', array_position(listed, 'superseded_at'),
            'ts', array_position(listed, ts_column),
            'primary_key', ARRAY(SELECT array_position(listed, k) FROM unnest(primary_key) k),
            'key', ARRAY(SELECT array_position(listed, k) FROM unnest(key_columns) k),
            'link', CASE WHEN link IS NOT NULL THEN ARRAY[array_position(listed, link_column), array_position(listed, id_column)] END),
        $name$@extschema@._decay_supersede$name$) FROM unnest(listed) c);
END $$;
COMMENT ON FUNCTION _decay_define_supersession IS 'internal: adds the column, the indexes and the triggers';

-- The fill fires the user's own triggers, so it runs under the user's search path.
CREATE FUNCTION decay_track_supersession("table" regclass, ts text DEFAULT 'ts', key text[] DEFAULT NULL, link text DEFAULT NULL)
RETURNS void
BEGIN ATOMIC
    SELECT _decay_define_supersession("table", ts, key, link);
    SELECT _decay_fill("table");
    SELECT _decay_forget_locks();
END;
COMMENT ON FUNCTION decay_track_supersession IS 'adds superseded_at to a table, and keeps it right';

CREATE FUNCTION decay_untrack_supersession("table" regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added record;
BEGIN
    PERFORM @extschema@._decay_take_table("table");
    EXECUTE format('DROP TRIGGER IF EXISTS decay_supersession ON %1$s; DROP TRIGGER IF EXISTS decay_supersession_update ON %1$s', "table");
    PERFORM @extschema@._decay_set_indexes("table", '{}');
    PERFORM @extschema@._decay_forget_locks();

    SELECT attname, EXISTS (
            SELECT FROM pg_depend JOIN pg_attribute used ON (used.attrelid, used.attnum) = (refobjid, refobjsubid)
            WHERE refclassid = 'pg_class'::regclass AND used.attname = own.attname
              AND (refobjid = "table" OR refobjid IN (SELECT relid FROM pg_partition_tree("table")))) AS in_use
    INTO added FROM pg_attribute own
    WHERE attrelid = "table" AND col_description(attrelid, attnum) = 'added by decay_track_supersession';
    IF added.in_use THEN
        RAISE NOTICE 'column "%" stays, and is no longer kept up to date', added.attname
            USING HINT = 'An index, a view or another object of yours uses it.';
    ELSIF FOUND THEN
        EXECUTE format('ALTER TABLE %s DROP %I', "table", added.attname);
    END IF;
END $$;
COMMENT ON FUNCTION decay_untrack_supersession IS 'undoes decay_track_supersession';
