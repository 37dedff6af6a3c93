-- The sketch index.

ALTER FUNCTION decay_sketch(anyelement, integer) SUPPORT _decay_support;
COMMENT ON FUNCTION decay_sketch(anyelement, integer) IS
    'the last key column of a B-tree on (note_type, ts, ...) that serves rankings by distance';
