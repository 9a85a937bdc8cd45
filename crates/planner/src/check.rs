//! An independent check that a plan does its job.
