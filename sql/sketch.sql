-- The index column of the indexed plan. Its argument is polymorphic so that pg_decay installs
-- without pgvector. Its support function loads the library when the planner meets the index, so
-- that a query that calls nothing of ours gets the plan too.

CREATE FUNCTION decay_sketch(embedding anyelement, bits integer DEFAULT 4) RETURNS bytea
    IMMUTABLE PARALLEL SAFE COST 100 SUPPORT _decay_support LANGUAGE c AS 'MODULE_PATHNAME', 'decay_sketch';
COMMENT ON FUNCTION decay_sketch IS
    'the last key column of a B-tree on (note_type, ts, ...) that serves rankings by distance';
