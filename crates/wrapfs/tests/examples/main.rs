//! The examples, as programs and as the tutorial shows them. Their model tests are in the examples themselves.

mod programs;
mod tutorial;
