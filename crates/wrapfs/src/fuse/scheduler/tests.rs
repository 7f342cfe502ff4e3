use std::collections::HashSet;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::thread::{self, ThreadId};

use super::*;

const THREADS: usize = 4;
const QUICK: u8 = 0;
/// Such a request returns only when another is being served beside it.
const STUCK: u8 = 1;

/// Sends requests, and returns the threads that have answered.
type Ask<'a> = &'a mut dyn FnMut(&[u8]) -> HashSet<ThreadId>;

/// A pipe stands for the device, and each byte for a request. A scheduler that fails to release a thread hangs.
/// `work` is also given the thread that had the first request.
fn serving(may_pin: bool, all_are_slow: bool, work: impl FnOnce(&Scheduler, ThreadId, Ask<'_>)) {
    let (device, mut kernel) = std::io::pipe().unwrap();
    let polled = Arc::new(FuseDevice::new(device.try_clone().unwrap().into()));
    let scheduler = Arc::new(Scheduler::new(polled, THREADS, 2, may_pin, all_are_slow));
    let (reading, most_reading, both) = (AtomicUsize::new(THREADS), AtomicUsize::new(0), Barrier::new(2));
    let (answer, answers) = mpsc::channel();
    let serve = || {
        let mut request = [0];
        while (&device).read(&mut request).unwrap() == 1 {
            reading.fetch_sub(1, SeqCst);
            scheduler.begin(Opcode::Lookup, RequestCost::Light, 0);
            if request == [STUCK] {
                both.wait();
            }
            answer.send(thread::current().id()).unwrap();
            scheduler.finish(Opcode::Lookup, Duration::ZERO);
            most_reading.fetch_max(reading.fetch_add(1, SeqCst) + 1, SeqCst);
        }
    };
    thread::scope(|scope| {
        (0..THREADS).for_each(|_| drop(scope.spawn(serve)));
        let answers = &answers;
        let mut ask = move |requests: &[u8]| {
            kernel.write_all(requests).unwrap();
            HashSet::from_iter(requests.iter().map(|_| answers.recv().unwrap()))
        };
        let first = ask(&[QUICK]).into_iter().next().unwrap();
        assert_eq!(ask(&[QUICK; THREADS - 1]).len(), THREADS - 1);
        work(&scheduler, first, &mut ask);
        assert_eq!(most_reading.load(SeqCst), 1);
    });
}

#[test]
fn one_thread_reads_at_a_time_and_another_takes_over_from_a_stuck_one() {
    for all_are_slow in [false, true] {
        serving(false, all_are_slow, |_, _, ask| {
            for _ in 0..20 {
                ask(&[QUICK; 30]);
                assert_eq!(ask(&[STUCK; 2]).len(), 2);
            }
        });
    }
}

#[test]
fn the_thread_that_is_set_aside_serves_only_while_pinning_is_on_and_loses_that_if_it_stalls() {
    serving(true, false, |scheduler, set_aside, ask| {
        for _ in 0..20 {
            assert!(!ask(&[QUICK; 30]).contains(&set_aside));
            // These requests have no caller, so each review ends the pinning again.
            while {
                scheduler.lock().pinning.is_on = true;
                ask(&[QUICK]);
                !ask(&[STUCK; 2]).contains(&set_aside)
            } {}
            assert!(!scheduler.lock().pinning.is_on);
        }
    });
}

#[test]
fn every_thread_ends_whatever_the_standby_was_doing() {
    for round in 0..25 {
        serving(true, false, |_, _, ask| {
            ask(&[STUCK; 2]);
            ask(&[QUICK; 3]);
            thread::sleep(STANDBY_TICK * (round % 5) / 2);
        });
    }
}
