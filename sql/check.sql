-- decay_check. An empty name stands for the column or expression that the table's index has.

CREATE FUNCTION _decay_findings("table" regclass, ts text, note_type text, embedding text, profile text)
    RETURNS jsonb STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_check';
COMMENT ON FUNCTION _decay_findings(regclass, text, text, text, text) IS 'internal: the rows of decay_check';

CREATE OR REPLACE FUNCTION decay_check("table" regclass, ts text DEFAULT '', note_type text DEFAULT '',
    embedding text DEFAULT '', profile text DEFAULT 'default')
RETURNS TABLE (severity text, finding text, fix text) STABLE
BEGIN ATOMIC
    SELECT * FROM pg_catalog.jsonb_to_recordset(_decay_findings("table", ts, note_type, embedding, profile))
        AS findings (severity text, finding text, fix text);
END;
COMMENT ON FUNCTION decay_check(regclass, text, text, text, text)
    IS 'samples a table, and lists what would spoil its ranking, with SQL to fix it';
