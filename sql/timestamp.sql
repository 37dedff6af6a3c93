-- Times that are kept as text, as in JSON metadata.

CREATE OR REPLACE FUNCTION decay_timestamp(text, zone text DEFAULT 'UTC', on_error text DEFAULT 'error') RETURNS timestamptz
    IMMUTABLE PARALLEL SAFE COST 5 LANGUAGE c AS 'MODULE_PATHNAME', 'decay_read_timestamp';
COMMENT ON FUNCTION decay_timestamp(text, text, text)
    IS 'reads a time from text, the same in every session, so that it can be indexed';
