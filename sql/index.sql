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
