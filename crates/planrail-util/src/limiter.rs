//! An adaptive limit on the number of requests in flight to one service.
//!
//! A rate limit lowers the limit and pauses every request. Successes raise the limit again, by one for each
//! round of requests. Permits are granted in FIFO order, and a request that is retried keeps its position.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::lock;

/// The number of rate-limited attempts after which a request fails.
const MAX_ATTEMPTS: u32 = 6;
/// The delay after a request's first rate limit, if the service states none. It doubles with each attempt.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
/// A request fails immediately if the service states a longer delay.
pub const MAX_DELAY: Duration = Duration::from_secs(60);
/// After a pause, the limit stays constant for this many times the pause, up to [`MAX_COOLDOWN`]. Each increase
/// risks another pause, so this bounds the fraction of time that is spent paused.
const COOLDOWN_FACTOR: u32 = 4;
const MAX_COOLDOWN: Duration = Duration::from_secs(10);

/// Limits the requests in flight to one service.
pub struct Limiter(Mutex<State>);

struct State {
    max_limit: usize,
    limit: usize,
    in_flight: usize,
    /// Successes since `limit` last changed.
    success_count: usize,
    paused_until: Instant,
    cooldown_until: Instant,
    /// Waiting requests, by ticket. Only the first is ever notified.
    queue: BTreeMap<u64, Arc<Notify>>,
    next_ticket: u64,
    /// Lower tickets are not retried: an earlier request has used all its attempts, and none has succeeded since.
    first_retriable_ticket: u64,
}

/// Permission to have one request in flight. Dropping it releases the slot.
pub struct Permit<'a> {
    limiter: &'a Limiter,
    ticket: u64,
    rate_limit_count: u32,
}

impl Limiter {
    /// Creates a limiter whose limit starts at `max_limit` and never exceeds it.
    pub fn new(max_limit: NonZeroU16) -> Self {
        let (max_limit, now) = (max_limit.get().into(), Instant::now());
        Self(Mutex::new(State {
            max_limit,
            limit: max_limit,
            in_flight: 0,
            success_count: 0,
            paused_until: now,
            cooldown_until: now,
            queue: BTreeMap::new(),
            next_ticket: 0,
            first_retriable_ticket: 0,
        }))
    }

    /// Waits for a free slot. Dropping the future leaves the queue.
    pub async fn acquire(&self) -> Permit<'_> {
        let notify = Arc::new(Notify::new());
        let permit = {
            let mut state = lock(&self.0);
            let ticket = state.next_ticket;
            state.next_ticket += 1;
            state.queue.insert(ticket, notify.clone());
            Permit { limiter: self, ticket, rate_limit_count: 0 }
        };
        permit.wait_for_slot(&notify).await;
        permit
    }
}

impl Permit<'_> {
    /// Records that the service accepted the request.
    pub fn record_success(&self) {
        let mut state = lock(&self.limiter.0);
        state.first_retriable_ticket = 0;
        if state.limit < state.max_limit && Instant::now() >= state.cooldown_until {
            state.success_count += 1;
            if state.success_count >= state.limit {
                state.limit += 1;
                state.success_count = 0;
                state.notify_first();
            }
        }
    }

    /// Records a rate limit, with the delay that the service stated. Returns whether the request may be retried
    /// after [`Permit::reacquire`].
    pub fn record_rate_limit(&mut self, stated_delay: Option<Duration>) -> bool {
        let mut state = lock(&self.limiter.0);
        // The requests that are still in flight estimate the service's capacity. If they fill the limit, this
        // request was sent before the limit was lowered, and says nothing about the new one.
        let other_count = state.in_flight.saturating_sub(1);
        if other_count < state.limit {
            state.limit = other_count.max(state.limit / 2).max(1);
        }
        state.success_count = 0;
        let backoff = INITIAL_BACKOFF * (1 << self.rate_limit_count.min(MAX_ATTEMPTS));
        self.rate_limit_count += 1;
        if self.rate_limit_count >= MAX_ATTEMPTS {
            state.first_retriable_ticket = state.next_ticket;
        }
        let delay = match stated_delay {
            // The lower bound keeps a stated delay of zero from using all attempts at once.
            Some(delay) => delay.max(backoff / 16),
            None => backoff.mul_f64(1.0 + fastrand::f64() / 4.0),
        };
        if delay > MAX_DELAY || self.ticket < state.first_retriable_ticket {
            return false;
        }
        state.paused_until = state.paused_until.max(Instant::now() + delay);
        let cooldown = (delay * COOLDOWN_FACTOR).min(MAX_COOLDOWN);
        state.cooldown_until = state.cooldown_until.max(state.paused_until + cooldown);
        true
    }

    /// Releases the slot and waits for another, ahead of every request that arrived later.
    pub async fn reacquire(&mut self) {
        let notify = Arc::new(Notify::new());
        {
            let mut state = lock(&self.limiter.0);
            if state.queue.insert(self.ticket, notify.clone()).is_none() {
                state.in_flight -= 1;
            }
            state.notify_first();
        }
        self.wait_for_slot(&notify).await;
    }

    async fn wait_for_slot(&self, notify: &Notify) {
        loop {
            let paused_until = {
                let mut state = lock(&self.limiter.0);
                let is_first = state.queue.keys().next() == Some(&self.ticket);
                if !is_first || state.in_flight >= state.limit {
                    None
                } else if Instant::now() < state.paused_until {
                    Some(state.paused_until)
                } else {
                    state.queue.remove(&self.ticket);
                    state.in_flight += 1;
                    return state.notify_first();
                }
            };
            match paused_until {
                Some(deadline) => sleep_until(deadline).await,
                None => notify.notified().await,
            }
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.limiter.0);
        if state.queue.remove(&self.ticket).is_none() {
            state.in_flight -= 1;
        }
        state.notify_first();
    }
}

impl State {
    fn notify_first(&self) {
        if let Some(notify) = self.queue.values().next() {
            notify.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use futures::FutureExt;
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn create_limiter(max_limit: u16) -> Limiter {
        Limiter::new(NonZeroU16::new(max_limit).unwrap())
    }

    /// Sends a request until `attempt` returns true. Returns false if the limiter ends the retries.
    async fn send_request(
        limiter: &Limiter,
        delay: Option<Duration>,
        attempt: impl AsyncFn() -> bool,
    ) -> bool {
        let mut permit = limiter.acquire().await;
        while !attempt().await {
            if !permit.record_rate_limit(delay) {
                return false;
            }
            permit.reacquire().await;
        }
        permit.record_success();
        true
    }

    #[tokio::test(start_paused = true)]
    async fn a_retried_request_keeps_its_position_and_waits_for_the_stated_delay() {
        let (limiter, attempts, start) = (create_limiter(1), RefCell::new(Vec::new()), Instant::now());
        let (limiter, attempts) = (&limiter, &attempts);
        join_all((0..3).map(|index| {
            send_request(limiter, Some(3 * SECOND), async move || {
                tokio::task::yield_now().await;
                attempts.borrow_mut().push((index, start.elapsed().as_secs()));
                attempts.borrow().len() != 1
            })
        }))
        .await;
        assert_eq!(*attempts.borrow(), [(0, 0), (0, 3), (1, 3), (2, 3)]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_converges_to_the_capacity_and_then_recovers() {
        let limiter = create_limiter(32);
        let (capacity, active_count, rejection_count) = (Cell::new(4), Cell::new(0), Cell::new(0));
        let attempt = async || {
            if active_count.get() >= capacity.get() {
                rejection_count.update(|count| count + 1);
                sleep(SECOND / 1000).await;
                return false;
            }
            active_count.update(|count| count + 1);
            sleep(SECOND / 10).await;
            active_count.update(|count| count - 1);
            true
        };
        let start = Instant::now();
        let outcomes = join_all((0..200).map(|_| send_request(&limiter, Some(SECOND), &attempt))).await;
        assert_eq!(outcomes, [true; 200]);
        assert!(rejection_count.get() <= 32, "{}", rejection_count.get());
        // Simulated time. A limit of 4 from the start would take 5 s.
        assert!(start.elapsed() < 8 * SECOND, "{:?}", start.elapsed());
        assert!(lock(&limiter.0).limit <= 5);

        capacity.set(usize::MAX);
        join_all((0..1000).map(|_| send_request(&limiter, None, &attempt))).await;
        assert_eq!(lock(&limiter.0).limit, 32);
    }

    #[tokio::test(start_paused = true)]
    async fn a_permanent_rate_limit_fails_the_whole_queue_after_one_series_of_attempts() {
        let (limiter, attempt_count) = (create_limiter(1), Cell::new(0));
        let attempt = async || {
            attempt_count.update(|count| count + 1);
            false
        };
        let outcomes = join_all((0..20).map(|_| send_request(&limiter, None, &attempt))).await;
        assert_eq!(outcomes, [false; 20]);
        assert_eq!(attempt_count.replace(0), MAX_ATTEMPTS + 19);

        assert!(!send_request(&limiter, None, &attempt).await);
        assert_eq!(attempt_count.get(), MAX_ATTEMPTS, "a later request has its own attempts");
    }

    #[tokio::test(start_paused = true)]
    async fn a_delay_over_the_maximum_fails_without_a_pause() {
        let limiter = create_limiter(1);
        assert!(!limiter.acquire().await.record_rate_limit(Some(Duration::MAX)));
        assert!(limiter.acquire().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_waiter_holds_no_slot() {
        let limiter = create_limiter(1);
        let mut permit = limiter.acquire().await;
        assert!(limiter.acquire().now_or_never().is_none());
        assert!(permit.record_rate_limit(Some(SECOND)));
        assert!(permit.reacquire().now_or_never().is_none());
        drop(permit);
        let _permit = limiter.acquire().await;
        assert!(limiter.acquire().now_or_never().is_none());
    }
}
