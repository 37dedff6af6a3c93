-- The scoring functions. Those that take a note type have a twin for enums.

CREATE FUNCTION _decay_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_support';
COMMENT ON FUNCTION _decay_support(internal) IS 'internal: lets the planner check and speed up scoring';

CREATE FUNCTION decay_score(sim float8, ts timestamptz, note_type text,
    now timestamptz DEFAULT now(), alpha float8 DEFAULT NULL, profile text DEFAULT 'default')
    RETURNS float8 STABLE PARALLEL SAFE COST 2 SUPPORT _decay_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_score';
COMMENT ON FUNCTION decay_score(float8, timestamptz, text, timestamptz, float8, text)
    IS 'blends similarity with recency; order by it DESC';

CREATE FUNCTION decay_score(sim float8, ts timestamptz, note_type anyenum,
    now timestamptz DEFAULT now(), alpha float8 DEFAULT NULL, profile text DEFAULT 'default')
    RETURNS float8 STABLE PARALLEL SAFE COST 2 SUPPORT _decay_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_score';
COMMENT ON FUNCTION decay_score(float8, timestamptz, anyenum, timestamptz, float8, text)
    IS 'blends similarity with recency; order by it DESC';

CREATE FUNCTION decay_score_with(sim float8, ts timestamptz, note_type text,
    now timestamptz, policy jsonb)
    RETURNS float8 IMMUTABLE PARALLEL SAFE COST 2 SUPPORT _decay_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_score_with';
COMMENT ON FUNCTION decay_score_with(float8, timestamptz, text, timestamptz, jsonb)
    IS 'decay_score under a given policy, without the configuration tables';

-- Not immutable, since the labels of an enum can be renamed.
CREATE FUNCTION decay_score_with(sim float8, ts timestamptz, note_type anyenum,
    now timestamptz, policy jsonb)
    RETURNS float8 STABLE PARALLEL SAFE COST 2 SUPPORT _decay_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_score_with';
COMMENT ON FUNCTION decay_score_with(float8, timestamptz, anyenum, timestamptz, jsonb)
    IS 'decay_score under a given policy, without the configuration tables';

CREATE FUNCTION decay_explain(sim float8, ts timestamptz, note_type text,
    now timestamptz DEFAULT now(), alpha float8 DEFAULT NULL, profile text DEFAULT 'default')
    RETURNS jsonb STABLE PARALLEL SAFE COST 100 SUPPORT _decay_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_explain';
COMMENT ON FUNCTION decay_explain(float8, timestamptz, text, timestamptz, float8, text)
    IS 'the parts of a decay_score';

CREATE FUNCTION decay_explain(sim float8, ts timestamptz, note_type anyenum,
    now timestamptz DEFAULT now(), alpha float8 DEFAULT NULL, profile text DEFAULT 'default')
    RETURNS jsonb STABLE PARALLEL SAFE COST 100 SUPPORT _decay_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'decay_explain';
COMMENT ON FUNCTION decay_explain(float8, timestamptz, anyenum, timestamptz, float8, text)
    IS 'the parts of a decay_score';

CREATE FUNCTION decay_recency(ts timestamptz, half_life_hours float8,
    now timestamptz DEFAULT now(), curve text DEFAULT 'exp', grace_hours float8 DEFAULT 0)
    RETURNS float8 IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_recency';
COMMENT ON FUNCTION decay_recency(timestamptz, float8, timestamptz, text, float8)
    IS 'recency from 0 to 1, for your own formulas';

CREATE FUNCTION decay_similarity(value float8, kind text, scale float8 DEFAULT 1)
    RETURNS float8 IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_similarity';
COMMENT ON FUNCTION decay_similarity(float8, text, float8)
    IS 'puts a distance or a text-search score on the similarity scale';
