//! The C functions behind the declarations in `sql/`, one file per topic.

mod check;
mod guard;
mod parsed;
mod policy;
mod score;
mod sketch;
mod supersession;
mod timestamp;
mod tune;

crate::pg::call::export! {
    "decay_score" => score::score,
    "decay_score_with" => score::score_with,
    "decay_explain" => score::explain,
    "decay_recency" => score::recency,
    "decay_similarity" => score::similarity,
    "decay_sketch" => sketch::sketch,
    "decay_evaluate_step" => tune::evaluate_step,
    "decay_evaluate_result" => tune::evaluate_result,
    "decay_tune_step" => tune::tune_step,
    "decay_tune_result" => tune::tune_result,
    "decay_current" => supersession::current,
    "decay_supersede" => supersession::trigger,
    "decay_fill" => supersession::fill,
    "decay_timestamp" => timestamp::timestamp,
    "decay_is_near_miss" => check::is_near_miss,
    "decay_support" => score::support,
    "decay_policy" => policy::policy,
    "decay_complete_policy" => policy::complete,
    "decay_name_key" => policy::name_key,
    "decay_valid_profile" => policy::valid_profile,
    "decay_valid_half_life" => policy::valid_half_life,
}
