//! The helpers that compute, and the rules and keys that go with them.

mod arithmetic;
mod mistakes;
mod python;
mod registered;
mod rules;
mod secrets;
mod text;
