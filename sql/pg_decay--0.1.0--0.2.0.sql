-- Configuration, scoring, times and tuning.

-- The sketch index.

-- The decay index.

-- Supersession.

-- decay_check and decay_suggest.

