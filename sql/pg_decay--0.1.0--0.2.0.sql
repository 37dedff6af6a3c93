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

-- Times that are kept as text, as in JSON metadata.

CREATE OR REPLACE FUNCTION decay_timestamp(text, zone text DEFAULT 'UTC', on_error text DEFAULT 'error') RETURNS timestamptz
    IMMUTABLE PARALLEL SAFE COST 5 LANGUAGE c AS 'MODULE_PATHNAME', 'decay_read_timestamp';
COMMENT ON FUNCTION decay_timestamp(text, text, text)
    IS 'reads a time from text, the same in every session, so that it can be indexed';

-- Evaluating a score, fitting a policy, and storing it.

CREATE OR REPLACE FUNCTION decay_apply(policy jsonb, profile text DEFAULT 'default') RETURNS void
BEGIN ATOMIC
    SELECT _decay_complete_policy(policy, profile);
    -- Writing the profile's own row first makes concurrent callers take turns.
    INSERT INTO decay_profiles (profile) VALUES (decay_apply.profile) ON CONFLICT DO NOTHING;
    UPDATE decay_profiles p
    SET alpha = given.alpha, blend = given.blend,
        default_half_life_hours = given.default_half_life_hours, default_curve = given.default_curve
    FROM pg_catalog.jsonb_to_record(_decay_complete_policy(policy, decay_apply.profile))
        AS given (alpha float8, blend text, default_half_life_hours float8, default_curve text)
    WHERE _decay_name_key(p.profile) = _decay_name_key(decay_apply.profile);

    DELETE FROM decay_half_lives h WHERE _decay_name_key(h.profile) = _decay_name_key(decay_apply.profile);
    INSERT INTO decay_half_lives (note_type, half_life_hours, curve, grace_hours, min_recency, profile)
    SELECT types.key, given.*, decay_apply.profile
    FROM pg_catalog.jsonb_each(_decay_complete_policy(policy, decay_apply.profile) -> 'types'::text) types,
        pg_catalog.jsonb_to_record(types.value)
            AS given (half_life_hours float8, curve text, grace_hours float8, min_recency float8);
END;
COMMENT ON FUNCTION decay_apply(jsonb, text) IS 'replaces a whole profile with a policy, atomically';

CREATE OR REPLACE FUNCTION _decay_evaluate_result(internal) RETURNS jsonb
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_evaluate_result';
COMMENT ON FUNCTION _decay_evaluate_result(internal) IS 'internal: the result of decay_evaluate';

CREATE OR REPLACE FUNCTION _decay_tune_result(internal) RETURNS jsonb
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_tune_result';
COMMENT ON FUNCTION _decay_tune_result(internal) IS 'internal: the result of decay_tune';

-- Each aggregate takes a text, bigint or uuid query_id, with or without its last argument.
DO $$
DECLARE
    aggregate record;
BEGIN
    FOR aggregate IN
        SELECT name, pg_catalog.format('query_id %s, %s%s', id_type, arguments, suffix) AS arguments, description
        FROM (VALUES
            ('decay_evaluate', 'score float8, grade float8', ', k integer',
                'MRR, recall and nDCG of any score, over (query, candidate) rows'),
            ('decay_tune', 'sim float8, ts timestamptz, note_type text, asked_at timestamptz, grade float8',
                ', options jsonb', 'fits a policy to judged (query, candidate) rows')
        ) aggregates (name, arguments, last_argument, description),
            pg_catalog.unnest(ARRAY['text', 'bigint', 'uuid']) id_type,
            pg_catalog.unnest(ARRAY['', last_argument]) suffix
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE OR REPLACE FUNCTION _%1$s_step(state internal, %2$s) RETURNS internal
                STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', '%1$s_step';
            COMMENT ON FUNCTION _%1$s_step(state internal, %2$s) IS 'internal: takes one row for %1$s';
            CREATE OR REPLACE AGGREGATE %1$s(%2$s) (
                SFUNC = _%1$s_step, STYPE = internal, SSPACE = 1000000,
                FINALFUNC = _%1$s_result, FINALFUNC_MODIFY = READ_WRITE, PARALLEL = SAFE);
            COMMENT ON AGGREGATE %1$s(%2$s) IS %3$L;
        $sql$, aggregate.name, aggregate.arguments, aggregate.description);
    END LOOP;
END $$;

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

-- The sketch index.

ALTER FUNCTION decay_sketch(anyelement, integer) SUPPORT _decay_support;
COMMENT ON FUNCTION decay_sketch(anyelement, integer) IS
    'the last key column of a B-tree on (note_type, ts, ...) that serves rankings by distance';

-- The decay index. Its one operator class takes a column of any type, so that pg_decay installs
-- without pgvector; a build checks the types.

CREATE FUNCTION decay_handler(internal) RETURNS index_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_handler';
COMMENT ON FUNCTION decay_handler IS 'implements the decay index access method';

CREATE ACCESS METHOD decay TYPE INDEX HANDLER decay_handler;
COMMENT ON ACCESS METHOD decay IS
    'serves ORDER BY a formula over a vector distance and other columns; the vector is the last key column';

CREATE OPERATOR CLASS decay_ops DEFAULT FOR TYPE anyelement USING decay AS STORAGE anyelement;
COMMENT ON OPERATOR CLASS decay_ops USING decay IS 'holds a column of any type in a decay index';
COMMENT ON OPERATOR FAMILY decay_ops USING decay IS 'holds a column of any type in a decay index';

CREATE FUNCTION decay_verify(index regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_verify';
COMMENT ON FUNCTION decay_verify IS
    'checks the structure of a decay index, and that it holds every row of its table';

-- Supersession.

DROP FUNCTION @extschema@.decay_track_supersession(regclass, text, text[], text);
DROP FUNCTION @extschema@._decay_define_supersession(regclass, text, text[], text);
DROP FUNCTION @extschema@._decay_set_indexes(regclass, text[]);
DROP FUNCTION @extschema@._decay_fill(regclass);
DROP FUNCTION @extschema@._decay_forget_locks();

-- This waits for every writer, so no lock that it removes is held.
DROP TABLE @extschema@._decay_locks;

-- Supersession. These functions start, follow and end the tracking of a table. Its triggers do their work in Rust.
--
-- Calls of our own functions pass each argument in its declared type, so that no other role's
-- function in the extension's schema can be a better match.

CREATE OR REPLACE FUNCTION decay_current(ts timestamptz, superseded_at timestamptz, as_of timestamptz) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_current';
COMMENT ON FUNCTION decay_current IS 'whether a row existed at as_of and was not yet replaced';

-- The table is logged, since a prepared transaction must still hold its locks after a crash. It is not dumped.
CREATE TABLE _decay_locks (tracked oid, hash bigint, holder xid8 NOT NULL, PRIMARY KEY (tracked, hash));
COMMENT ON TABLE _decay_locks IS 'internal: one row for each key that writers of a tracked table take turns on';

CREATE OR REPLACE FUNCTION _decay_supersede() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'decay_supersede';
COMMENT ON FUNCTION _decay_supersede IS 'internal: keeps superseded_at right';

CREATE FUNCTION _decay_fill("table" regclass, guards_more boolean) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'decay_fill';
COMMENT ON FUNCTION _decay_fill IS 'internal: checks the links, and sets superseded_at in every row';

CREATE FUNCTION _decay_needed_indexes("table" regclass) RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'decay_needed_indexes';
COMMENT ON FUNCTION _decay_needed_indexes IS 'internal: each index that supersession needs, and whether the table has one like it';

CREATE FUNCTION _decay_policy_columns("table" regclass) RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'decay_policy_columns';
COMMENT ON FUNCTION _decay_policy_columns IS 'internal: the columns that decide who sees a row';

-- "guarded" are the columns that policies test. It is NULL in triggers that pg_decay 0.1.0 made.
CREATE TYPE _decay_roles AS (superseded_at name, ts name, key name[], link name, version name, until name, primary_key name[], guarded name[]);
COMMENT ON TYPE _decay_roles IS 'internal: the columns by which a table is tracked';

CREATE FUNCTION _decay_tracked_roles("table" regclass) RETURNS @extschema@._decay_roles
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH definition AS (
        SELECT rtrim(encode(tgargs, 'escape'), '\0')::jsonb AS roles,
            ARRAY(SELECT attname FROM unnest(tgattr::int2[]) WITH ORDINALITY listed (number, place)
                  JOIN pg_attribute ON attrelid = tgrelid AND attnum = number ORDER BY place) AS listed
        FROM pg_trigger WHERE tgrelid = "table" AND tgname = 'decay_supersession'),
    named AS (
        SELECT role, ARRAY(SELECT listed[at::int] FROM jsonb_path_query(positions, 'lax $[*] ? (@ != null)') at) AS names
        FROM definition, jsonb_each(roles) each (role, positions))
    SELECT (SELECT names[1] FROM named WHERE role = 'superseded_at'), (SELECT names[1] FROM named WHERE role = 'ts'),
        (SELECT names FROM named WHERE role = 'key'), (SELECT names[1] FROM named WHERE role = 'link'),
        (SELECT names[1] FROM named WHERE role = 'version'), (SELECT names[1] FROM named WHERE role = 'until'),
        (SELECT names FROM named WHERE role = 'primary_key'), (SELECT names FROM named WHERE role = 'guarded')
$$;
COMMENT ON FUNCTION _decay_tracked_roles IS 'internal: reads how a table is tracked from its trigger';

CREATE FUNCTION _decay_table_and_partitions("table" regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree (id) AS (SELECT "table"::oid UNION ALL
        SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id JOIN pg_class ON oid = inhrelid AND relispartition)
    SELECT id::regclass FROM tree
$$;
COMMENT ON FUNCTION _decay_table_and_partitions IS 'internal: like pg_partition_tree, but for any table and without locks';

CREATE FUNCTION _decay_with_table_facts("table" regclass, roles @extschema@._decay_roles) RETURNS @extschema@._decay_roles
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    roles.primary_key := ARRAY(SELECT attname FROM pg_constraint, unnest(conkey) WITH ORDINALITY given (number, place), pg_attribute
        WHERE conrelid = "table" AND contype = 'p' AND attrelid = conrelid AND attnum = number ORDER BY place);
    -- A row can be read through its partition, and through any table above. With neither key nor link, no row bears on another.
    roles.guarded := ARRAY(
        WITH RECURSIVE above (id) AS (SELECT "table" UNION SELECT inhparent::regclass FROM above JOIN pg_inherits ON inhrelid = id)
        SELECT DISTINCT c::name
        FROM (TABLE above UNION SELECT @extschema@._decay_table_and_partitions("table")) family JOIN pg_class ON oid = id AND relrowsecurity,
            jsonb_array_elements_text(@extschema@._decay_policy_columns(oid::regclass)) c
        WHERE roles.key <> '{}' OR roles.link IS NOT NULL ORDER BY 1);
    RETURN roles;
END $$;
COMMENT ON FUNCTION _decay_with_table_facts IS 'internal: fills in the primary key and the columns that policies test';

CREATE OR REPLACE FUNCTION _decay_take_table("table" regclass) RETURNS void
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

CREATE FUNCTION _decay_check_roles("table" regclass, roles @extschema@._decay_roles) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    link_column name := roles.link;
    primary_key name[] := roles.primary_key;
    ordering name[] := roles.ts || array_remove(primary_key, roles.ts);
    time_type regtype := @extschema@._decay_column_type("table", roles.ts);
    id_column name; culprit name; argument text;
BEGIN
    IF roles.key = '{}' AND roles.version IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'version is given without key',
            HINT = 'Pass the columns that name the document, as in key => ARRAY[''doc_id''].';
    ELSIF roles.key = '{}' AND link_column IS NULL AND roles.until IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'neither key nor link nor until is given',
            HINT = 'Pass key => ARRAY[''a'', ''b''], link => ''c'' or until => ''d'', or several of them.';
    ELSIF roles.superseded_at = ANY (ordering || roles.key || link_column || roles.version || roles.until) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'superseded_at cannot be the time, a key, the link, the version or until',
            HINT = 'It is the column that tracking fills in.';
    ELSIF roles.version = ANY (roles.key) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('version: column "%s" is part of the key', roles.version),
            HINT = 'Leave it out of the key, which all the versions of a document share.';
    ELSIF roles.until = roles.ts THEN
        RAISE invalid_parameter_value USING MESSAGE = format('until: column "%s" is also the time', roles.until),
            HINT = 'Name the column that holds the time at which a row ends.';
    ELSIF time_type NOT IN ('timestamptz'::regtype, 'timestamp', 'date') THEN
        RAISE datatype_mismatch USING MESSAGE = format('ts: column "%s" has type %s', roles.ts, time_type),
            HINT = 'Name a timestamptz, timestamp or date column.';
    ELSIF @extschema@._decay_column_type("table", roles.until) <> time_type THEN
        RAISE datatype_mismatch USING HINT = format('Name a column of type %s, like "%s".', time_type, roles.ts),
            MESSAGE = format('until: column "%s" has type %s', roles.until, @extschema@._decay_column_type("table", roles.until));
    ELSIF primary_key = '{}' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s has no primary key', "table"),
            HINT = 'Supersession needs one to order rows with equal times. To replace it, drop it and add the new one in one ALTER TABLE.';
    ELSIF EXISTS (SELECT FROM @extschema@._decay_table_and_partitions("table") id JOIN pg_class ON oid = id AND relkind = 'r'
                  HAVING count(DISTINCT relpersistence) > 1) THEN
        RAISE feature_not_supported USING MESSAGE = format('%s has both logged and unlogged partitions', "table"),
            HINT = 'A crash would empty only some of them, and leave superseded_at wrong in the others. Use SET LOGGED.';
    END IF;
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN
        IF EXISTS (SELECT FROM timescaledb_information.hypertables, pg_class JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE pg_class.oid = "table" AND hypertable_name = relname AND hypertable_schema = nspname) THEN
            RAISE feature_not_supported USING MESSAGE = format('supersession cannot track %s, which is a hypertable', "table"),
                HINT = 'Its chunks are compressed and dropped without triggers. Use a table with PARTITION BY.';
        END IF;
    END IF;
    FOR argument, culprit IN SELECT 'key', unnest(roles.key) UNION ALL SELECT 'version', roles.version WHERE roles.version IS NOT NULL
            UNION ALL SELECT 'row security', unnest(roles.guarded) LOOP
        BEGIN
            EXECUTE format('SELECT NULL::%s ORDER BY 1', @extschema@._decay_column_type("table", culprit));
        EXCEPTION WHEN undefined_function THEN
            RAISE datatype_mismatch USING HINT = 'Name columns that a B-tree can index.', MESSAGE = format(
                '%s: column "%s" has type %s, which has no order', argument, culprit, @extschema@._decay_column_type("table", culprit));
        END;
    END LOOP;
    SELECT attname INTO culprit FROM pg_attribute WHERE attrelid = "table" AND (attgenerated = 'v'
        AND attname = ANY (ordering || roles.key || link_column || roles.version || roles.until || roles.guarded));
    IF FOUND THEN
        RAISE feature_not_supported USING MESSAGE = format('column "%s" is a virtual generated column', culprit), HINT = 'Make it STORED.';
    END IF;
    IF link_column IS NOT NULL THEN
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
END $$;
COMMENT ON FUNCTION _decay_check_roles IS 'internal: refuses columns that cannot play their roles';

CREATE FUNCTION _decay_add_superseded_at("table" regclass, time_type regtype) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    existing record;
BEGIN
    IF @extschema@._decay_column_type("table", 'superseded_at'::name) IS NULL THEN
        EXECUTE format('ALTER TABLE %s ADD superseded_at %s', "table", time_type);
        EXECUTE format('COMMENT ON COLUMN %s.superseded_at IS %L', "table", 'added by decay_track_supersession');
    ELSE
        -- A column that holds times of the user's own must not be overwritten.
        SELECT atttypid = time_type AND attgenerated = '' AS fits, col_description(attrelid, attnum) = 'added by decay_track_supersession'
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
END $$;
COMMENT ON FUNCTION _decay_add_superseded_at IS 'internal: adds the column, or takes over an empty one';

-- The first trigger's list of columns is where the definition is kept. An update needs the second
-- one, because such a list misses what BEFORE triggers change.
CREATE FUNCTION _decay_set_triggers("table" regclass, roles @extschema@._decay_roles) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    listed name[] := ARRAY(SELECT DISTINCT c FROM unnest(roles.primary_key || roles.key || roles.guarded
        || ARRAY[roles.superseded_at, roles.ts, roles.link, roles.version, roles.until]) c WHERE c IS NOT NULL ORDER BY 1);
BEGIN
    EXECUTE (SELECT format($sql$
        CREATE OR REPLACE TRIGGER decay_supersession AFTER INSERT OR DELETE OR UPDATE OF %2$s ON %1$s
            FOR EACH ROW EXECUTE FUNCTION %6$s(%5$L);
        CREATE OR REPLACE TRIGGER decay_supersession_update AFTER UPDATE ON %1$s
            FOR EACH ROW WHEN (record_image_ne(ROW(%3$s), ROW(%4$s))) EXECUTE FUNCTION %6$s();
        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER decay_supersession, ENABLE ALWAYS TRIGGER decay_supersession_update $sql$,
        "table", string_agg(quote_ident(c), ', '), string_agg('OLD.' || quote_ident(c), ', '), string_agg('NEW.' || quote_ident(c), ', '),
        jsonb_build_object(
            'superseded_at', array_position(listed, roles.superseded_at),
            'ts', array_position(listed, roles.ts),
            'primary_key', ARRAY(SELECT array_position(listed, k) FROM unnest(roles.primary_key) k),
            'key', ARRAY(SELECT array_position(listed, k) FROM unnest(roles.key) k),
            'link', CASE WHEN roles.link IS NOT NULL THEN
                ARRAY[array_position(listed, roles.link), array_position(listed, (array_remove(roles.primary_key, roles.ts))[1])] END,
            'version', array_position(listed, roles.version),
            'until', array_position(listed, roles.until),
            'guarded', ARRAY(SELECT array_position(listed, k) FROM unnest(roles.guarded) k)),
        $name$@extschema@._decay_supersede$name$) FROM unnest(listed) c);
END $$;
COMMENT ON FUNCTION _decay_set_triggers IS 'internal: gives a table its row triggers';

-- Partitions get the row triggers of their table, but a trigger on TRUNCATE must be added to each.
CREATE FUNCTION _decay_set_truncate_triggers("table" regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    partition regclass;
BEGIN
    FOR partition IN
        SELECT id FROM @extschema@._decay_table_and_partitions("table") id JOIN pg_class ON oid = id AND relkind = 'r'
        WHERE id <> "table" AND ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = id
            AND tgname IN ('decay_supersession', 'decay_supersession_truncate')) = '{decay_supersession}'
    LOOP
        EXECUTE format('CREATE TRIGGER decay_supersession_truncate AFTER TRUNCATE ON %s EXECUTE FUNCTION %s()',
            partition, $name$@extschema@._decay_supersede$name$);
    END LOOP;
    -- Those that are left over, on partitions that were detached or are no longer tracked.
    FOR partition IN
        SELECT tgrelid FROM pg_trigger own JOIN pg_class c ON c.oid = tgrelid
        WHERE tgname = 'decay_supersession_truncate' AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE')
          AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = own.tgrelid AND tgname = 'decay_supersession')
    LOOP
        EXECUTE format('DROP TRIGGER decay_supersession_truncate ON %s', partition);
    END LOOP;
END $$;
COMMENT ON FUNCTION _decay_set_truncate_triggers IS 'internal: gives each partition of a tracked table its trigger on TRUNCATE';

-- A trigger is created, and enabled again, in a state in which logical replication does not fire it.
CREATE FUNCTION _decay_enable_always("table" regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %I', id, tgname)
        FROM @extschema@._decay_table_and_partitions("table") id JOIN pg_class c ON c.oid = id JOIN pg_trigger ON tgrelid = id
        WHERE tgname IN ('decay_supersession', 'decay_supersession_update', 'decay_supersession_truncate') AND tgenabled IN ('O', 'R')
          AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE')
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
COMMENT ON FUNCTION _decay_enable_always IS 'internal: makes the triggers that are enabled fire under any session_replication_role';

-- An index's name says what it is for, and holds a hash of its definition.
CREATE FUNCTION _decay_set_indexes("table" regclass, is_tracked boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    needed jsonb := CASE WHEN is_tracked THEN @extschema@._decay_needed_indexes("table") ELSE '{}' END;
    prefixes jsonb := (SELECT jsonb_object_agg(d, 'decay_supersession_' || left(encode(sha256(convert_to(d, 'UTF8')), 'hex'), 8))
        FROM jsonb_object_keys(needed) d);
    index regclass; definition text;
BEGIN
    FOR index IN
        SELECT indexrelid FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = "table" AND relname ~ '^decay_supersession_[0-9a-f]{8}_\d+$'
          AND NOT EXISTS (SELECT FROM jsonb_each_text(prefixes) WHERE starts_with(relname, value) AND needed -> key = 'true')
    LOOP
        EXECUTE format('DROP INDEX %s', index);
    END LOOP;
    FOR definition IN SELECT jsonb_object_keys(needed) LOOP
        IF @extschema@._decay_needed_indexes("table") -> definition = 'false' THEN
            EXECUTE format('CREATE INDEX %I ON %s %s', (prefixes ->> definition) || '_' || "table"::oid::text, "table", definition);
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION _decay_set_indexes IS 'internal: adds the indexes that supersession lacks, and drops those that it no longer needs';

CREATE FUNCTION _decay_define_supersession("table" regclass, ts text, key text[], link text, version text, until text)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET pg_decay.defining = 'on' AS $$
DECLARE
    roles @extschema@._decay_roles;
    before @extschema@._decay_roles;
BEGIN
    PERFORM @extschema@._decay_take_table("table");
    IF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE invalid_transaction_state USING HINT = 'Call it after BEGIN ISOLATION LEVEL READ COMMITTED.',
            MESSAGE = format('cannot start tracking under %s, which may not see every row', current_setting('transaction_isolation'));
    END IF;
    before := @extschema@._decay_tracked_roles("table");
    roles.superseded_at := 'superseded_at';
    roles.ts := @extschema@._decay_column("table", ts, 'ts'::text);
    roles.key := ARRAY(SELECT c FROM unnest(key) WITH ORDINALITY given (typed, place),
        @extschema@._decay_column("table", typed, 'key'::text) c GROUP BY c ORDER BY min(place));
    roles.link := CASE WHEN link IS NOT NULL THEN @extschema@._decay_column("table", link, 'link'::text) END;
    roles.version := CASE WHEN version IS NOT NULL THEN @extschema@._decay_column("table", version, 'version'::text) END;
    roles.until := CASE WHEN until IS NOT NULL THEN @extschema@._decay_column("table", until, 'until'::text) END;
    roles := @extschema@._decay_with_table_facts("table", roles);

    PERFORM @extschema@._decay_check_roles("table", roles);
    PERFORM @extschema@._decay_add_superseded_at("table", @extschema@._decay_column_type("table", roles.ts));
    PERFORM @extschema@._decay_set_triggers("table", roles);
    PERFORM @extschema@._decay_set_indexes("table", true);
    PERFORM @extschema@._decay_set_truncate_triggers("table");
    PERFORM @extschema@._decay_enable_always("table");
    RETURN NOT coalesce(roles.guarded <@ before.guarded AND roles.link = before.link, false);
END $$;
COMMENT ON FUNCTION _decay_define_supersession IS 'internal: adds the column, the triggers and the indexes; true if policies may cut links that counted';

-- The fill fires the user's own triggers, so it runs under the user's search path.
CREATE FUNCTION decay_track_supersession("table" regclass, ts text DEFAULT 'ts', key text[] DEFAULT NULL, link text DEFAULT NULL,
    version text DEFAULT NULL, until text DEFAULT NULL) RETURNS void
BEGIN ATOMIC
    SELECT @extschema@._decay_fill("table", @extschema@._decay_define_supersession("table", ts, key, link, version, until));
END;
COMMENT ON FUNCTION decay_track_supersession IS 'adds superseded_at to a table, and keeps it right';

CREATE FUNCTION _decay_follow_table("table" regclass, is_restore boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET pg_decay.defining = 'on' AS $$
DECLARE
    before @extschema@._decay_roles;
    roles @extschema@._decay_roles;
    partition regclass;
BEGIN
    IF is_restore THEN
        -- A dump has several steps for each partition. Without row security, none of them bears on the others.
        SELECT CASE classid WHEN 'pg_class'::regclass THEN objid WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = objid) END
        INTO partition FROM pg_event_trigger_ddl_commands();
        IF partition <> "table" AND "table" IN (SELECT pg_partition_ancestors(partition))
                AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = partition) THEN
            PERFORM @extschema@._decay_enable_always(partition);
            RETURN NULL;
        END IF;
    END IF;
    before := @extschema@._decay_tracked_roles("table");
    roles := @extschema@._decay_with_table_facts("table", before);
    IF is_restore THEN
        -- A dump brings its triggers, indexes, primary key and policies one by one, and in no fixed order.
        roles.primary_key := coalesce(nullif(roles.primary_key, '{}'), before.primary_key);
        roles.guarded := ARRAY(SELECT DISTINCT unnest(roles.guarded || before.guarded) ORDER BY 1);
        IF roles.primary_key = before.primary_key AND roles.guarded <@ before.guarded
                OR NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = "table" AND tgname = 'decay_supersession_update') THEN
            PERFORM @extschema@._decay_enable_always("table");
            RETURN NULL;
        END IF;
    END IF;
    IF NOT is_restore OR roles.primary_key <> before.primary_key THEN
        PERFORM @extschema@._decay_check_roles("table", roles);
    END IF;
    PERFORM @extschema@._decay_set_truncate_triggers("table");
    PERFORM @extschema@._decay_enable_always("table");
    IF roles.primary_key = before.primary_key AND roles.guarded <@ before.guarded AND roles.guarded @> before.guarded THEN
        RETURN NULL;
    END IF;
    PERFORM @extschema@._decay_take_table("table");
    PERFORM @extschema@._decay_set_triggers("table", roles);
    -- A dump has its indexes, except that one from 0.1.0 has none on an id that follows the time in the primary key.
    IF NOT is_restore OR roles.primary_key <> before.primary_key
            OR before.guarded IS NULL AND roles.link IS NOT NULL AND roles.primary_key[1] = roles.ts THEN
        PERFORM @extschema@._decay_set_indexes("table", true);
    END IF;
    RETURN NOT roles.guarded <@ coalesce(before.guarded, '{}');
END $$;
COMMENT ON FUNCTION _decay_follow_table IS 'internal: fits the triggers to the table as it is now; NULL if the rows need no new look, else whether policies test more';

CREATE OR REPLACE FUNCTION decay_untrack_supersession("table" regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET pg_decay.defining = 'on' AS $$
DECLARE
    added record;
BEGIN
    PERFORM @extschema@._decay_take_table("table");
    EXECUTE format('DROP TRIGGER IF EXISTS decay_supersession ON %1$s; DROP TRIGGER IF EXISTS decay_supersession_update ON %1$s', "table");
    PERFORM @extschema@._decay_set_truncate_triggers("table");
    PERFORM @extschema@._decay_set_indexes("table", false);

    SELECT attname, EXISTS (
            SELECT FROM pg_depend JOIN pg_attribute used ON (used.attrelid, used.attnum) = (refobjid, refobjsubid)
            WHERE refclassid = 'pg_class'::regclass AND used.attname = own.attname
              AND refobjid IN (SELECT @extschema@._decay_table_and_partitions("table"))) AS in_use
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

CREATE FUNCTION _decay_follow_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'decay_follow_ddl';
COMMENT ON FUNCTION _decay_follow_ddl IS 'internal: keeps superseded_at right through DDL, or refuses the DDL';

CREATE EVENT TRIGGER decay_supersession_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'ALTER TRIGGER', 'CREATE TRIGGER')
    EXECUTE FUNCTION @extschema@._decay_follow_ddl();
COMMENT ON EVENT TRIGGER decay_supersession_start IS 'internal: refuses DETACH CONCURRENTLY on a tracked table, and changes to its triggers';

CREATE EVENT TRIGGER decay_supersession_end ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'CREATE TABLE', 'CREATE SCHEMA', 'ALTER FOREIGN TABLE', 'CREATE FOREIGN TABLE',
        'CREATE POLICY', 'ALTER POLICY', 'CREATE TRIGGER')
    EXECUTE FUNCTION @extschema@._decay_follow_ddl();
COMMENT ON EVENT TRIGGER decay_supersession_end IS 'internal: follows the partitions, primary key and policies of a tracked table';

CREATE EVENT TRIGGER decay_supersession_drop ON sql_drop EXECUTE FUNCTION @extschema@._decay_follow_ddl();
COMMENT ON EVENT TRIGGER decay_supersession_drop IS 'internal: follows or refuses the loss of a part of a tracked table';

ALTER EVENT TRIGGER decay_supersession_start ENABLE ALWAYS;
ALTER EVENT TRIGGER decay_supersession_end ENABLE ALWAYS;
ALTER EVENT TRIGGER decay_supersession_drop ENABLE ALWAYS;

-- Each tracked table gets today's triggers and is worked out afresh. If any cannot be kept right,
-- the update fails and names them all.
DO $$
DECLARE
    script_path pg_catalog.text := pg_catalog.current_setting('search_path');
    user_path pg_catalog.text := (SELECT reset_val FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'search_path');
    tracked pg_catalog.regclass;
    guards_more pg_catalog.bool;
    problems pg_catalog.text;
    hint pg_catalog.text;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    FOR tracked IN
        SELECT tgrelid FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
        WHERE tgname = 'decay_supersession' AND tgparentid = 0 AND NOT pg_is_other_temp_schema(relnamespace) ORDER BY 1
    LOOP
        BEGIN
            guards_more := @extschema@._decay_follow_table(tracked, false);
            -- The table's own triggers may fire, as its owner, and expect the usual search path.
            PERFORM set_config('search_path', user_path, true);
            PERFORM @extschema@._decay_fill(tracked, guards_more);
            PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            problems := concat_ws(E'\n', problems, format('%s: %s. %s', tracked, SQLERRM, hint));
        END;
    END LOOP;
    IF problems IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(E'supersession cannot be kept right in these tables:\n%s', problems),
            HINT = 'Nothing was changed. Put each table right, or call decay_untrack_supersession on it, and update again.';
    END IF;
    PERFORM set_config('search_path', script_path, true);
END $$;

-- decay_check and decay_suggest.

DROP FUNCTION _decay_is_near_miss(text, text), _decay_check_index(regclass, name, name, name, integer),
    _decay_check_types(regclass, name, text, text[]), _decay_check_times(regclass, name, timestamptz[]);

-- decay_check. An empty name stands for the column or expression that the table's index has.

CREATE FUNCTION _decay_findings("table" regclass, ts text, note_type text, embedding text, profile text)
    RETURNS jsonb STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_check';
COMMENT ON FUNCTION _decay_findings(regclass, text, text, text, text) IS 'internal: the rows of decay_check';

CREATE OR REPLACE FUNCTION decay_check("table" regclass, ts text DEFAULT '', note_type text DEFAULT '',
    embedding text DEFAULT '', profile text DEFAULT 'default')
RETURNS TABLE (severity text, finding text, fix text) STABLE
BEGIN ATOMIC
    SELECT * FROM pg_catalog.jsonb_to_recordset(_decay_findings("table", ts, note_type, embedding, profile))
        AS findings (severity text, finding text, fix text);
END;
COMMENT ON FUNCTION decay_check(regclass, text, text, text, text)
    IS 'samples a table, and lists what would spoil its ranking, with SQL to fix it';

-- decay_suggest. An empty name stands for the column or expression that the table's index has.

CREATE FUNCTION decay_suggest("table" regclass, ts text DEFAULT '', note_type text DEFAULT '',
    embedding text DEFAULT '', tenant text DEFAULT '')
    RETURNS jsonb STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_suggest';
COMMENT ON FUNCTION decay_suggest(regclass, text, text, text, text)
    IS 'fits a policy to the notes of a table, with no judged queries';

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

