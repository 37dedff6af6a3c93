-- The index column of the indexed plan. Its argument is polymorphic so that pg_decay installs
-- without pgvector.

CREATE FUNCTION decay_sketch(embedding anyelement, bits integer DEFAULT 4) RETURNS bytea
    IMMUTABLE PARALLEL SAFE COST 100 LANGUAGE c AS 'MODULE_PATHNAME', 'decay_sketch';
COMMENT ON FUNCTION decay_sketch IS
    'the last column of a B-tree on (note_type, ts, ...) that serves ORDER BY decay_score(...) DESC';
