//! An asynchronous mutex for each key, which exists while it is held or awaited.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use planrail_util::lock;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

#[derive(Default)]
pub struct KeyedLock(Mutex<HashMap<String, Weak<AsyncMutex<()>>>>);

impl KeyedLock {
    pub async fn acquire(&self, key: &str) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut mutexes = lock(&self.0);
            mutexes.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = mutexes.get(key).and_then(Weak::upgrade).unwrap_or_default();
            mutexes.insert(key.to_owned(), Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}
