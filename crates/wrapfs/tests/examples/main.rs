//! The examples, as programs and as the tutorial shows them.

mod programs;
mod tutorial;

// These bring their model tests.
#[expect(dead_code, reason = "its `main` runs in the example")]
#[path = "../../examples/rot13.rs"]
mod rot13;
#[expect(dead_code, reason = "its `main` runs in the example")]
#[path = "../../examples/short_names.rs"]
mod short_names;
#[expect(dead_code, reason = "its `main` runs in the example")]
#[path = "../../examples/stamp.rs"]
mod stamp;
