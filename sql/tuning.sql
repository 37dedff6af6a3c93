-- The aggregates that evaluate and tune. Each takes a text or a bigint query_id, with or without
-- its last argument.

CREATE FUNCTION _decay_evaluate_result(internal) RETURNS jsonb
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_evaluate_result';
COMMENT ON FUNCTION _decay_evaluate_result IS 'internal: the result of decay_evaluate';

CREATE FUNCTION _decay_tune_result(internal) RETURNS jsonb
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_tune_result';
COMMENT ON FUNCTION _decay_tune_result IS 'internal: the result of decay_tune';

DO $$
DECLARE
    aggregate record;
BEGIN
    FOR aggregate IN
        SELECT name, format('query_id %s, %s%s', id_type, arguments, suffix) AS arguments, description
        FROM (VALUES
            ('decay_evaluate', 'score float8, grade float8', ', k integer',
                'MRR, recall and nDCG of any score, over (query, candidate) rows'),
            ('decay_tune', 'sim float8, ts timestamptz, note_type text, asked_at timestamptz, grade float8',
                ', options jsonb', 'fits a policy to judged (query, candidate) rows')
        ) aggregates (name, arguments, last_argument, description),
            unnest(ARRAY['text', 'bigint']) id_type,
            unnest(ARRAY['', last_argument]) suffix
    LOOP
        EXECUTE format($sql$
            CREATE FUNCTION _%1$s_step(state internal, %2$s) RETURNS internal
                STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', '%1$s_step';
            COMMENT ON FUNCTION _%1$s_step(state internal, %2$s) IS 'internal: takes one row for %1$s';
            CREATE AGGREGATE %1$s(%2$s) (
                SFUNC = _%1$s_step, STYPE = internal, SSPACE = 1000000,
                FINALFUNC = _%1$s_result, FINALFUNC_MODIFY = READ_WRITE, PARALLEL = SAFE);
            COMMENT ON AGGREGATE %1$s(%2$s) IS %3$L;
        $sql$, aggregate.name, aggregate.arguments, aggregate.description);
    END LOOP;
END $$;
