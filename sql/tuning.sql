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
