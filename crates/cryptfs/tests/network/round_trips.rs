//! How often work waits for the server. The benchmark has the exact figures: requests that travel
//! together count once, so the count varies with load. This catches a further trip for each write.

use std::fs;

use test_support::*;

use crate::sftp::Sftp;
use crate::storage::Client;
use crate::work::{Sources, Work};

#[test]
fn an_unpack_takes_few_more_round_trips_than_in_the_clear() {
    run(|sandbox| {
        let client = Client::new(sandbox, &Sftp::new(sandbox), "client");
        let sources = Sources::new(sandbox, 40);
        let (clear, view) =
            (client.point.join("clear"), sandbox.volume(client.point.join("volume")).mount(""));
        fs::create_dir(&clear).unwrap();
        client.network.set_round_trip(std::time::Duration::from_millis(1));
        let [in_the_clear, through_the_view] = [&*clear, &*view].map(|folder| {
            let before = client.network.round_trips();
            sources.run(Work::Unpack, folder, "tree");
            client.network.round_trips() - before
        });
        assert!(through_the_view * 10 <= in_the_clear * 16, "{through_the_view} against {in_the_clear}");
        sandbox.command("diff").arg("-r").arg(clear.join("tree")).arg(view.join("tree")).succeeds();
    });
}
