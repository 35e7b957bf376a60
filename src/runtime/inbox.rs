//! The receiving end of a channel, on an executor.

use flume::Receiver;
use flume::r#async::RecvStream;
use futures_lite::StreamExt;
use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Context, Poll};

pub struct Inbox<T: 'static> {
    receiver: Receiver<T>,
    stream: RefCell<RecvStream<'static, T>>,
}

impl<T> Inbox<T> {
    pub fn new(receiver: Receiver<T>) -> Self {
        Self { stream: RefCell::new(receiver.clone().into_stream()), receiver }
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// Takes only the items that are queued now, so that fast senders cannot keep the caller busy
    /// for ever.
    pub fn arrived(&self) -> impl Iterator<Item = T> {
        self.receiver.try_iter().take(self.receiver.len())
    }

    /// `None` once every sender is gone.
    pub fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<T>> {
        let next = self.stream.borrow_mut().poll_next(context);
        // If `arrived` took the item that woke us, flume looks at its queue and signs up again in
        // two steps. An item that comes between them wakes nobody.
        if next.is_pending() && !self.is_empty() {
            context.waker().wake_by_ref();
        }
        next
    }

    pub async fn next(&self) -> Option<T> {
        poll_fn(|context| self.poll_next(context)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;
    use std::task::{Wake, Waker};
    use std::time::Duration;

    struct ChannelWaker(flume::Sender<()>);

    impl Wake for ChannelWaker {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    #[test]
    fn no_item_is_missed_when_the_one_that_woke_the_task_was_taken_by_another() {
        const ROUNDS: u32 = 20_000;
        let ((items, receiver), (wake_sender, rings), (go, started)) =
            (flume::unbounded(), flume::unbounded(), flume::unbounded());
        let (inbox, waker) =
            (Inbox::new(receiver), Waker::from(Arc::new(ChannelWaker(wake_sender))));
        let mut context = Context::from_waker(&waker);
        let racing = items.clone();
        let racer = std::thread::spawn(move || {
            for round in 0..ROUNDS {
                while started.try_recv().is_err() {
                    std::thread::yield_now();
                }
                racing.send(round).unwrap();
            }
        });
        for round in 0..ROUNDS {
            assert!(inbox.poll_next(&mut context).is_pending());
            items.send(u32::MAX).unwrap();
            assert_eq!(inbox.arrived().collect::<Vec<_>>(), [u32::MAX]);
            rings.drain();
            go.send(()).unwrap();
            (0..round % 64).for_each(|_| std::hint::spin_loop());
            while inbox.poll_next(&mut context) != Poll::Ready(Some(round)) {
                rings.recv_timeout(Duration::from_secs(20)).expect("the task is woken");
            }
        }
        racer.join().unwrap();
    }
}
