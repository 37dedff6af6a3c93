//! A ranking formula as a tree, evaluated on intervals.
