-- The configuration tables, and whole profiles as values.
--
-- These scripts run as a superuser, in a schema where other roles may have created objects. PostgreSQL
-- prefers a function or operator there if its argument types fit better than pg_catalog's do. So each
-- call either names pg_catalog, or passes exactly the declared types.

CREATE FUNCTION _decay_name_key(name text) RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_name_key';
COMMENT ON FUNCTION _decay_name_key(text) IS 'internal: a name without its letter case and surrounding spaces';

CREATE FUNCTION _decay_valid_profile(float8, text, float8) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_valid_profile';
COMMENT ON FUNCTION _decay_valid_profile(float8, text, float8) IS 'internal: checks a row of decay_profiles';

CREATE FUNCTION _decay_valid_half_life(text, float8, text, float8, float8) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_valid_half_life';
COMMENT ON FUNCTION _decay_valid_half_life(text, float8, text, float8, float8)
    IS 'internal: checks a row of decay_half_lives';

CREATE FUNCTION _decay_valid_curve(text) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_valid_curve';
COMMENT ON FUNCTION _decay_valid_curve(text) IS 'internal: checks the name of a curve';

CREATE TABLE decay_half_lives (
    note_type       text   NOT NULL,
    half_life_hours float8 NOT NULL,
    curve           text   NOT NULL DEFAULT 'exp',
    grace_hours     float8 NOT NULL DEFAULT 0,
    min_recency     float8 NOT NULL DEFAULT 0,
    profile         text   NOT NULL DEFAULT 'default',
    PRIMARY KEY (profile, note_type),
    CHECK (_decay_valid_half_life(note_type, half_life_hours, curve, grace_hours, min_recency))
);
CREATE UNIQUE INDEX decay_half_lives_lookup
    ON decay_half_lives (_decay_name_key(profile), _decay_name_key(note_type));
COMMENT ON TABLE decay_half_lives IS 'how fast each note type fades';
COMMENT ON COLUMN decay_half_lives.note_type IS 'letter case and surrounding spaces do not count';
COMMENT ON COLUMN decay_half_lives.half_life_hours IS 'hours until recency is 0.5; ''infinity'' never fades';
COMMENT ON COLUMN decay_half_lives.curve IS 'exp, gauss, linear or reciprocal';
COMMENT ON COLUMN decay_half_lives.grace_hours IS 'hours before fading starts';
COMMENT ON COLUMN decay_half_lives.min_recency IS 'the recency that old notes keep, from 0 to 1';
COMMENT ON COLUMN decay_half_lives.profile IS 'the profile that this row belongs to';
COMMENT ON INDEX decay_half_lives_lookup IS 'finds a profile''s rows, and refuses two spellings of one type';

CREATE TABLE decay_profiles (
    profile                 text   PRIMARY KEY DEFAULT 'default',
    alpha                   float8 NOT NULL DEFAULT 0.6,
    default_half_life_hours float8 NOT NULL DEFAULT 48,
    blend                   text   NOT NULL DEFAULT 'sum',
    default_curve           text   NOT NULL DEFAULT 'exp' CHECK (_decay_valid_curve(default_curve)),
    CHECK (_decay_valid_profile(alpha, blend, default_half_life_hours))
);
CREATE UNIQUE INDEX decay_profiles_lookup ON decay_profiles (_decay_name_key(profile));
COMMENT ON TABLE decay_profiles IS 'how each profile blends similarity with recency';
COMMENT ON COLUMN decay_profiles.profile IS 'letter case and surrounding spaces do not count';
COMMENT ON COLUMN decay_profiles.alpha IS 'the weight of similarity, from 0 to 1';
COMMENT ON COLUMN decay_profiles.default_half_life_hours IS 'for notes whose type is NULL or not configured';
COMMENT ON COLUMN decay_profiles.blend IS 'sum or product';
COMMENT ON COLUMN decay_profiles.default_curve IS 'for notes whose type is NULL or not configured';
COMMENT ON INDEX decay_profiles_lookup IS 'finds a profile''s row, and refuses two spellings of one profile';

-- Both tables ship empty: seeded rows would collide with the dumped ones on restore.
SELECT pg_catalog.pg_extension_config_dump('decay_half_lives', '');
SELECT pg_catalog.pg_extension_config_dump('decay_profiles', '');
GRANT SELECT ON decay_half_lives, decay_profiles TO PUBLIC;

CREATE FUNCTION decay_policy(profile text DEFAULT 'default') RETURNS jsonb
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_policy';
COMMENT ON FUNCTION decay_policy(text) IS 'a whole profile as one value, for decay_score_with and decay_apply';

CREATE FUNCTION _decay_complete_policy(policy jsonb, profile text) RETURNS jsonb
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_complete_policy';
COMMENT ON FUNCTION _decay_complete_policy(jsonb, text)
    IS 'internal: checks the arguments of decay_apply, and fills in defaults';
