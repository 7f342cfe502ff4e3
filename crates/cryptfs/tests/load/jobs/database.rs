//! SQLite writers that share one database in WAL mode. Each is a `sqlite3` process.
//!
//! A writer numbers its rows, and keeps the last few. A row's text follows from its number.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use test_support::{Run, require_tool};

use super::Job;
use crate::worker::{WorkResult, Worker, ensure};

pub const FILE: &str = "rows.db";
const KEPT_ROWS: u64 = 50;
const BODY: &str = "printf('%.*c', n * 7919 % 9000 + 1, char(65 + n % 26))";

#[derive(Default)]
pub struct Database {
    shell: Option<(Child, BufReader<PipeReader>)>,
    committed: u64,
    /// Whether a commit was asked for and never confirmed.
    in_doubt: bool,
}

/// In shared mode locks fail once the daemon has gone, which a WAL writer would take for a long wait.
pub fn create(folder: &Path, is_shared: bool) {
    let journal = format!("PRAGMA journal_mode = {};", if is_shared { "DELETE" } else { "WAL" });
    let schema = "CREATE TABLE rows(writer, n, body, PRIMARY KEY(writer, n));
        CREATE INDEX by_number ON rows(n);";
    Command::new(require_tool("sqlite3")).arg(folder.join(FILE)).arg(journal).arg(schema).succeeds();
}

impl Job for Database {
    fn step(&mut self, worker: &mut Worker) -> WorkResult {
        worker.begin("Commit");
        let (writer, n) = (worker.number, self.committed + 1);
        self.in_doubt = true;
        let rows = self.ask(&format!(
            "BEGIN IMMEDIATE;
            INSERT INTO rows SELECT {writer}, n, {BODY} FROM (SELECT {n} AS n);
            DELETE FROM rows WHERE writer = {writer} AND n <= {n} - {KEPT_ROWS};
            COMMIT;
            SELECT count(*) FROM rows WHERE writer = {writer};"
        ))?;
        (self.committed, self.in_doubt) = (n, false);
        ensure(rows == n.min(KEPT_ROWS).to_string(), || format!("{rows} rows after {n} commits"))
    }

    fn check(&mut self, worker: &mut Worker) -> WorkResult {
        let integrity = self.ask("SELECT json_group_array(integrity_check) FROM pragma_integrity_check;")?;
        ensure(integrity == r#"["ok"]"#, || format!("integrity_check: {integrity}"))?;
        let found = self.ask(&format!(
            "SELECT ifnull(max(n), 0), count(*), ifnull(sum(body = {BODY}), 0) FROM rows WHERE writer = {};",
            worker.number
        ))?;
        let summary = |commits: u64| format!("{commits}|{0}|{0}", commits.min(KEPT_ROWS));
        if std::mem::take(&mut self.in_doubt) && found == summary(self.committed + 1) {
            self.committed += 1;
        }
        let expected = summary(self.committed);
        ensure(found == expected, || format!("last row, rows and right rows are {found}, not {expected}"))
    }

    fn close_files(&mut self) {
        if let Some((mut shell, _)) = self.shell.take() {
            // This closes its input first.
            shell.wait().unwrap();
        }
    }
}

impl Database {
    /// Runs statements that print one line between them.
    fn ask(&mut self, statements: &str) -> io::Result<String> {
        let (shell, answers) = match &mut self.shell {
            Some(shell) => shell,
            none => none.insert(start()?),
        };
        let input = shell.stdin.as_mut().expect("it is piped");
        writeln!(input, "{}\n.print done", statements.replace('\n', " "))?;
        let mut lines = Vec::new();
        for line in answers.lines() {
            match line? {
                line if line == "done" => return Ok(lines.join("\n")),
                line => lines.push(line),
            }
        }
        Err(io::Error::other(format!("sqlite3 ended with {}: {lines:?}", shell.wait()?)))
    }
}

fn start() -> io::Result<(Child, BufReader<PipeReader>)> {
    let (answers, output) = io::pipe()?;
    let mut command = Command::new("sqlite3");
    command.args(["-bail", "-init", "/dev/null", "-batch", FILE]);
    let mut shell = command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).spawn()?;
    // A small cache and frequent checkpoints make it read and write the main file.
    let settings = ".timeout 600000\n.output /dev/null
        PRAGMA synchronous = FULL; PRAGMA cache_size = 8; PRAGMA wal_autocheckpoint = 64;\n.output";
    writeln!(shell.stdin.as_mut().expect("it is piped"), "{settings}")?;
    Ok((shell, BufReader::new(answers)))
}
