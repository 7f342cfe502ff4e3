//! Two machines on one network storage: two clients of a real server, with a view over each.

mod gluster;
mod record_locks;
mod rekey;
mod relay;
mod sftp;
mod storage;
mod work;

mod closed_files;
mod coherence;
mod hazards;
mod intent_logs;
mod locks;
mod outage;
mod round_trips;
mod speed;
mod writers;
