\ir ../index.sql
