//! The search for the best k rows.
