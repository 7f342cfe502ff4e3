//! A TCP relay between a client and its server. It can add delay, and counts round trips.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Relay {
    /// For each way, in microseconds.
    delay: AtomicU64,
    round_trips: AtomicU64,
    is_awaiting_answer: AtomicBool,
}

impl Relay {
    /// Returns the port that leads to the one given, on loopback.
    pub fn start(self: &Arc<Self>, server: u16) -> u16 {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, relay) = (listener.local_addr().unwrap().port(), Arc::clone(self));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server)) {
                    relay.carry(client.try_clone().unwrap(), server.try_clone().unwrap(), true);
                    relay.carry(server, client, false);
                }
            }
        });
        port
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.delay.store(time.as_micros() as u64 / 2, Relaxed);
    }

    /// How often the client has asked, and then been answered. Requests that travel together count once.
    pub fn round_trips(&self) -> u64 {
        self.round_trips.load(Relaxed)
    }

    fn carry(self: &Arc<Self>, mut from: TcpStream, mut to: TcpStream, is_upward: bool) {
        to.set_nodelay(true).unwrap();
        let (sender, on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>();
        let relay = Arc::clone(self);
        thread::spawn(move || {
            let mut buffer = vec![0; 256 << 10];
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                if is_upward {
                    relay.is_awaiting_answer.store(true, Relaxed);
                }
                let due = Instant::now() + Duration::from_micros(relay.delay.load(Relaxed));
                let _ = sender.send((due, buffer[..len].to_vec()));
            }
        });
        let relay = Arc::clone(self);
        thread::spawn(move || {
            for (due, bytes) in on_the_way {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if !is_upward && relay.is_awaiting_answer.swap(false, Relaxed) {
                    relay.round_trips.fetch_add(1, Relaxed);
                }
                if to.write_all(&bytes).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
