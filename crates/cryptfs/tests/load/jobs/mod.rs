//! The kinds of work. Each has a folder of its own in the view, and its own way to know what is right.

mod crowd;
pub mod database;
mod history;
mod outsider;
mod owner;
mod seeker;
mod twins;

use serde::{Deserialize, Serialize};

use crate::worker::{WorkResult, Worker};

pub trait Job {
    /// Does one thing, and checks what can be known while others work.
    fn step(&mut self, worker: &mut Worker) -> WorkResult;

    /// Checks all that is stored, while nobody works.
    fn check(&mut self, worker: &mut Worker) -> WorkResult;

    /// Closes whatever stays open between steps.
    fn close_files(&mut self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Crowd,
    Twins,
    Owner,
    Database,
    Seeker,
    Outsider,
}

impl Role {
    pub fn job(self) -> Box<dyn Job> {
        match self {
            Self::Crowd => Box::new(crowd::Crowd),
            Self::Twins => Box::new(twins::Twins),
            Self::Owner => Box::<owner::Owner>::default(),
            Self::Database => Box::<database::Database>::default(),
            Self::Seeker => Box::new(seeker::Seeker),
            Self::Outsider => Box::new(outsider::Outsider),
        }
    }

    pub fn folder(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Makes a name so long that it is stored with a side file.
fn long(name: &str) -> String {
    format!("{name:~<200}")
}
