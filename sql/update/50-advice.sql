-- decay_check and decay_suggest.

\ir ../check.sql

\ir ../suggest.sql
