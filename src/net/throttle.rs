//! Slows down the requests to a server that has said that they come too fast.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::util::events;

const FIRST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(2);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(30);

/// The pace of each server that has limited us. All threads keep to it together.
#[derive(Default)]
pub(super) struct Throttle(Mutex<HashMap<String, Pace>>);

struct Pace {
    next_request: Instant,
    /// The time from one request's start to the next.
    gap: Duration,
    next_warning: Instant,
}

impl Throttle {
    pub fn wait_for_turn(&self, server: &str) {
        let now = Instant::now();
        let turn = self.0.lock().unwrap().get_mut(server).map(|pace| {
            let turn = pace.next_request.max(now);
            pace.next_request = turn + pace.gap;
            turn
        });
        std::thread::sleep(turn.map_or(Duration::ZERO, |turn| turn - now));
    }

    /// Holds the server's requests back for `pause`, and spaces them out from then on.
    pub fn slow_down(&self, server: &str, pause: Duration, time_left: Duration) {
        let now = Instant::now();
        let mut paces = self.0.lock().unwrap();
        let pace = paces.entry(server.into()).or_insert(Pace {
            next_request: now,
            gap: FIRST_GAP,
            next_warning: now,
        });
        pace.next_request = pace.next_request.max(now + pause);
        pace.gap = LONGEST_GAP.min(pace.gap * 2);
        if now >= pace.next_warning {
            pace.next_warning = now + BETWEEN_WARNINGS;
            events::warn(format!(
                "{server} limits the rate of requests; slowing down, and trying for {} s more",
                time_left.as_secs()
            ));
        }
    }
}
