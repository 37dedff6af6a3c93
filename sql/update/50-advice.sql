-- decay_check and decay_suggest.

DROP FUNCTION _decay_is_near_miss(text, text), _decay_check_index(regclass, name, name, name, integer),
    _decay_check_types(regclass, name, text, text[]), _decay_check_times(regclass, name, timestamptz[]);

\ir ../check.sql

\ir ../suggest.sql
