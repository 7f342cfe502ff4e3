//! Runs the manual's commands, and checks its links.
//!
//! A *scene* takes the `sh` and `console` blocks of one page or section, and types them in order into real logins
//! on a machine of its own. It prepares what the page takes for granted, and checks what the page promises. A
//! command that is added to such a page runs with no change here. A block anywhere else fails [`coverage`], until
//! it has a scene or an exemption.
//!
//! | In a page | Means |
//! |---|---|
//! | An `sh` block, or the prompt `$ ` | Ann types it. |
//! | The prompts `bob$ `, `# ` and so on | That account types it. |
//! | Other lines of a `console` block | All that the command prints, but for white space. `...` and `…` match anything. |
//! | A command without such lines | It succeeds, with no warning. |

mod coverage;
mod first_steps;
mod links;
mod machine;
mod markdown;
mod recipes;
mod reference;
mod scene;
mod step;
mod terminal;
mod usage;
