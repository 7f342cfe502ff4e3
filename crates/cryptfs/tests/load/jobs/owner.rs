//! One worker alone changes its names and files, in a folder that it shares with the other owners.
//!
//! So it knows exactly what must be there, also after the daemon was killed under it. It then goes
//! on with whatever the kill has left.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use test_support::{PAGE, list, open};

use super::history::History;
use super::{Job, long};
use crate::files;
use crate::worker::{MustKeep, WorkResult, Worker, WorkerError, ensure};

const LIMIT: usize = 40 * PAGE;

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Write,
    WriteMapped,
    Resize,
    Punch,
    Seek,
    Read,
    Sync,
    Close,
    Rename,
    Link,
    Unlink,
    MoveFolder,
}

/// The file behind each name, or `None` for a folder.
type Names = BTreeMap<PathBuf, Option<u64>>;

#[derive(Default)]
pub struct Owner {
    names: Names,
    /// What the names are if the call that failed has had its effect.
    attempted: Option<Names>,
    histories: BTreeMap<u64, History>,
    /// Closing would flush them.
    open: BTreeMap<u64, File>,
}

impl Job for Owner {
    fn step(&mut self, worker: &mut Worker) -> WorkResult {
        use Step::*;
        #[rustfmt::skip]
        let step = worker.choose(&[
            (8, Append), (6, Write), (3, WriteMapped), (4, Resize), (1, Punch), (2, Seek), (2, Read),
            (5, Sync), (3, Close), (2, Rename), (1, Link), (1, Unlink), (1, MoveFolder),
        ]);
        let (path, other) = (self.file_name(worker)?, self.file_name(worker)?);
        let Some(&Some(id)) = self.names.get(&path) else {
            let id = worker.rng.u64(..);
            self.histories.insert(id, History::new(Vec::new()));
            return self
                .change_names(|names| _ = names.insert(path.clone(), Some(id)), || File::create_new(&path));
        };
        match step {
            Close => drop(self.open.remove(&id)),
            Rename if self.names.get(&other) != Some(&Some(id)) => {
                self.change_names(|names| move_names(names, &path, &other), || fs::rename(&path, &other))?;
            }
            Link if !self.names.contains_key(&other) => {
                self.change_names(
                    |names| _ = names.insert(other.clone(), Some(id)),
                    || fs::hard_link(&path, &other),
                )?;
            }
            Rename | Link => {}
            Unlink => self.change_names(|names| _ = names.remove(&path), || fs::remove_file(&path))?,
            MoveFolder => {
                let mut folders = folder_names(worker);
                folders.sort_by_key(|folder| !self.names.contains_key(folder));
                let [from, to] = folders;
                self.change_names(|names| move_names(names, &from, &to), || fs::rename(&from, &to))?;
            }
            _ => self.use_file(step, id, &path, worker)?,
        }
        let is_named = |id: &u64| self.names.values().any(|file| *file == Some(*id));
        self.histories.retain(|id, _| is_named(id));
        self.open.retain(|id, _| is_named(id));
        Ok(())
    }

    fn check(&mut self, worker: &mut Worker) -> WorkResult {
        let prefix = format!("{}-", worker.number);
        let mut found = Vec::new();
        for name in list(".").into_iter().filter(|name| name.to_string_lossy().starts_with(&prefix)) {
            let path = PathBuf::from(name);
            if fs::metadata(&path)?.is_dir() {
                found.extend(list(&path).into_iter().map(|name| path.join(name)));
            }
            found.push(path);
        }
        found.sort();
        if let Some(attempted) = self.attempted.take().filter(|names| names.keys().eq(&found)) {
            self.names = attempted;
        }
        ensure(self.names.keys().eq(&found), || format!("names {found:?}, not {:?}", self.names.keys()))?;

        for (path, id) in self.names.iter().filter_map(|(path, id)| Some((path, (*id)?))) {
            let contents = files::read_stored(&File::open(path)?)?;
            if let Some(complaint) = self.histories[&id].complaint(&contents) {
                return Err(WorkerError::Wrong(format!("{path:?}: {complaint}")));
            }
            self.histories.insert(id, History::new(contents));
        }
        Ok(())
    }

    fn close_files(&mut self) {
        self.open.clear();
    }
}

impl Owner {
    /// One of five names, two of which are in the owner's folder. That is made if need be.
    fn file_name(&mut self, worker: &mut Worker) -> WorkResult<PathBuf> {
        let folders = folder_names(worker);
        let folder = folders.iter().find(|folder| self.names.contains_key(*folder)).unwrap_or(&folders[0]);
        if !self.names.contains_key(folder) {
            self.change_names(|names| _ = names.insert(folder.clone(), None), || fs::create_dir(folder))?;
        }
        let own = |name: &str| PathBuf::from(format!("{}-{name}", worker.number));
        let names = [own("a"), own("b"), own(&long("c")), folder.join("d"), folder.join(long("e"))];
        Ok(worker.rng.choice(names).unwrap())
    }

    /// A change of names must outlast the daemon as soon as its call returns, synced or not.
    fn change_names<T>(
        &mut self,
        change: impl FnOnce(&mut Names),
        call: impl FnOnce() -> std::io::Result<T>,
    ) -> WorkResult {
        change(self.attempted.insert(self.names.clone()));
        call()?;
        self.names = self.attempted.take().expect("it was just set");
        Ok(())
    }

    fn use_file(&mut self, step: Step, id: u64, path: &Path, worker: &mut Worker) -> WorkResult {
        let file = self.open.remove(&id).map_or_else(|| open(path, OFlags::RDWR), Ok)?;
        let file = &*self.open.entry(id).or_insert(file);
        let history = self.histories.get_mut(&id).expect("every file has a history");
        let size = history.newest().len();
        let range = files::range(&mut worker.rng, LIMIT);
        let range = match step {
            Step::Append if size < LIMIT => size..size + range.len(),
            Step::WriteMapped | Step::Punch if size == 0 => return Ok(()),
            Step::WriteMapped | Step::Punch => files::range(&mut worker.rng, size),
            _ => range,
        };
        let source = worker.fresh_noise(range.len());
        let (bytes, start) = (&worker.shared.noise[source..][..range.len()], range.start);
        match step {
            Step::Append | Step::Write => {
                history.write(bytes, start);
                file.write_all_at(bytes, start as u64)?;
            }
            Step::WriteMapped => {
                history.write(bytes, start);
                files::write_mapped(file, range, &worker.shared, source)?;
            }
            Step::Resize => {
                history.change(|contents| contents.resize(start, 0));
                file.set_len(start as u64)?;
            }
            Step::Punch => {
                history.write(&vec![0; range.len()], start);
                files::punch(file, &range)?;
            }
            Step::Seek => {
                let data = files::seek_data(file, 0)?.unwrap_or(size);
                let missed = files::first_stray(&history.newest()[..data], &[], 0);
                ensure(missed.is_none(), || format!("a seek missed {missed:?}"))?;
            }
            Step::Read => {
                let found = files::read_stored(file)?;
                let complaint = History::new(history.newest().to_vec()).complaint(&found);
                ensure(complaint.is_none(), || format!("{path:?}: {complaint:?}"))?;
            }
            _ => {
                if worker.rng.bool() { file.sync_all() } else { file.sync_data() }?;
                history.keep();
            }
        }
        if worker.must_keep == MustKeep::Written && !worker.shared.is_daemon_ending() {
            history.keep();
        }
        Ok(())
    }
}

fn folder_names(worker: &Worker) -> [PathBuf; 2] {
    ["X".into(), long("Y")].map(|name: String| format!("{}-{name}", worker.number).into())
}

/// Moves a name, with all that is below it.
fn move_names(names: &mut Names, from: &Path, to: &Path) {
    let moved: Vec<_> = names.extract_if(.., |path, _| path.starts_with(from)).collect();
    for (path, file) in moved {
        names.insert(to.iter().chain(path.strip_prefix(from).unwrap()).collect(), file);
    }
}
