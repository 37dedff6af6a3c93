-- decay_suggest. An empty name stands for the column or expression that the table's index has.

CREATE FUNCTION decay_suggest("table" regclass, ts text DEFAULT '', note_type text DEFAULT '',
    embedding text DEFAULT '', tenant text DEFAULT '')
    RETURNS jsonb STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'decay_suggest';
COMMENT ON FUNCTION decay_suggest(regclass, text, text, text, text)
    IS 'fits a policy to the notes of a table, with no judged queries';
