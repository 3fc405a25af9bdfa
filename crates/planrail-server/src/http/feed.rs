//! Broadcasts a run's notices. A slow subscriber never blocks the run, and learns how many notices it lost.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::{Stream, stream};
use planrail::{Notice, RunId};
use planrail_util::lock;
use tokio::sync::watch;

/// How many notices are retained for a subscriber that connects later, and for one that lags.
const MAX_BUFFERED_WITHOUT_SUBSCRIBERS: usize = 128;
const MAX_BUFFERED_WITH_SUBSCRIBERS: usize = 1 << 16;

/// How long a run has no subscriber before it counts as unwatched. A client subscribes just after it starts a run.
const UNWATCHED_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub enum FeedItem {
    Notice(Arc<Notice>),
    /// This many notices were evicted before the subscriber read them.
    Missed(usize),
    /// The run has no publisher, and its state may have changed.
    Idle,
}

/// A run has a feed for as long as it has a publisher or a subscriber.
#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<HashMap<RunId, Weak<Feed>>>>);

/// Held while this process drives the run.
pub struct Publisher(Arc<Feed>);

struct Feed {
    run: RunId,
    feeds: Feeds,
    buffer: watch::Sender<Buffer>,
}

#[derive(Default)]
struct Buffer {
    evicted_count: usize,
    notices: VecDeque<Arc<Notice>>,
    /// Can exceed 1: a run's next driver may start before the previous one has exited.
    publisher_count: usize,
}

struct Subscriber {
    _feed: Arc<Feed>,
    buffer: watch::Receiver<Buffer>,
    next_index: usize,
    is_idle: bool,
    poll_interval: Duration,
}

impl Feeds {
    pub fn add_publisher(&self, run: &RunId) -> Publisher {
        let feed = self.get_or_create_feed(run);
        feed.buffer.send_modify(|buffer| buffer.publisher_count += 1);
        Publisher(feed)
    }

    /// While `run` has no publisher, the stream yields [`FeedItem::Idle`] every `poll_interval`, since another process
    /// may advance the run.
    pub fn subscribe(&self, run: &RunId, poll_interval: Duration) -> impl Stream<Item = FeedItem> + use<> {
        let feed = self.get_or_create_feed(run);
        let subscriber = Subscriber {
            buffer: feed.buffer.subscribe(),
            _feed: feed,
            next_index: 0,
            is_idle: false,
            poll_interval,
        };
        stream::unfold(subscriber, async |mut subscriber| Some((subscriber.next().await, subscriber)))
    }

    pub fn has_feed(&self, run: &RunId) -> bool {
        lock(&self.0).contains_key(run)
    }

    pub fn has_publisher(&self, run: &RunId) -> bool {
        // Dropping a feed acquires the lock, so the guard must be released first.
        let feed = lock(&self.0).get(run).and_then(Weak::upgrade);
        feed.is_some_and(|feed| feed.buffer.borrow().publisher_count > 0)
    }

    fn get_or_create_feed(&self, run: &RunId) -> Arc<Feed> {
        let mut feeds = lock(&self.0);
        feeds.get(run).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = Arc::new(Feed { run: run.clone(), feeds: self.clone(), buffer: Default::default() });
            feeds.insert(run.clone(), Arc::downgrade(&feed));
            feed
        })
    }
}

impl Publisher {
    /// Returns once the run has had no subscriber for a short time.
    pub async fn wait_until_unwatched(&self) {
        loop {
            self.0.buffer.closed().await;
            tokio::time::sleep(UNWATCHED_DELAY).await;
            if self.0.buffer.is_closed() {
                return;
            }
        }
    }

    pub fn publish(&self, notice: Notice) {
        let capacity = if self.0.buffer.receiver_count() > 0 {
            MAX_BUFFERED_WITH_SUBSCRIBERS
        } else {
            MAX_BUFFERED_WITHOUT_SUBSCRIBERS
        };
        self.0.buffer.send_modify(|buffer| {
            buffer.notices.push_back(Arc::new(notice));
            buffer.evicted_count +=
                buffer.notices.drain(..buffer.notices.len().saturating_sub(capacity)).len();
        });
    }
}

impl Subscriber {
    async fn next(&mut self) -> FeedItem {
        if std::mem::take(&mut self.is_idle) {
            let _ = tokio::time::timeout(self.poll_interval, self.buffer.changed()).await;
        }
        loop {
            if let Some(item) = self.try_next() {
                return item;
            }
            // This cannot fail, since `_feed` owns the sender.
            let _ = self.buffer.changed().await;
        }
    }

    fn try_next(&mut self) -> Option<FeedItem> {
        let buffer = self.buffer.borrow_and_update();
        if let missed_count @ 1.. = buffer.evicted_count.saturating_sub(self.next_index) {
            self.next_index += missed_count;
            return Some(FeedItem::Missed(missed_count));
        }
        if let Some(notice) = buffer.notices.get(self.next_index - buffer.evicted_count) {
            self.next_index += 1;
            return Some(FeedItem::Notice(notice.clone()));
        }
        self.is_idle = buffer.publisher_count == 0;
        self.is_idle.then_some(FeedItem::Idle)
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.0.buffer.send_modify(|buffer| buffer.publisher_count -= 1);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut feeds = lock(&self.feeds.0);
        // The run may have a new feed already.
        if feeds.get(&self.run).is_some_and(|feed| feed.strong_count() == 0) {
            feeds.remove(&self.run);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    fn make_notice(index: usize) -> Notice {
        Notice::AnswerText { text: index.to_string() }
    }

    #[tokio::test]
    async fn late_subscriber_receives_evicted_count_and_unused_feed_is_removed() {
        let (feeds, run) = (Feeds::default(), RunId("a".into()));
        let publisher = feeds.add_publisher(&run);
        (0..MAX_BUFFERED_WITHOUT_SUBSCRIBERS + 2).for_each(|index| publisher.publish(make_notice(index)));
        let subscriber = feeds.subscribe(&run, Duration::ZERO);
        (MAX_BUFFERED_WITHOUT_SUBSCRIBERS + 2..1000).for_each(|index| publisher.publish(make_notice(index)));
        assert!(feeds.has_publisher(&run));
        drop(publisher);
        assert!(!feeds.has_publisher(&run));

        let notices = (2..1000).map(|index| FeedItem::Notice(make_notice(index).into()));
        let expected: Vec<_> =
            [FeedItem::Missed(2)].into_iter().chain(notices).chain([FeedItem::Idle]).collect();
        assert_eq!(subscriber.take(expected.len()).collect::<Vec<_>>().await, expected);
        assert!(lock(&feeds.0).is_empty());
    }
}
