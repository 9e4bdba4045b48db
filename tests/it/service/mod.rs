//! `avropub serve`.
