-- Supersession.

DROP FUNCTION @extschema@.decay_track_supersession(regclass, text, text[], text);
DROP FUNCTION @extschema@._decay_define_supersession(regclass, text, text[], text);
DROP FUNCTION @extschema@._decay_set_indexes(regclass, text[]);
DROP FUNCTION @extschema@._decay_fill(regclass);
DROP FUNCTION @extschema@._decay_forget_locks();

-- This waits for every writer, so no lock that it removes is held.
DROP TABLE @extschema@._decay_locks;

\ir ../supersession.sql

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
