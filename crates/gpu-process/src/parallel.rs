//! Works on several items at once, since each waits for a child, and keeps their order.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    panic::resume_unwind,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

/// Calls `take` on this thread, as soon as an item and all before it are done. After an error no
/// further item is begun, and those that are under way are waited for.
pub fn try_each<'a, I: Sync, T: Send, E: Send>(
    items: &'a [I],
    at_once: usize,
    work: impl Fn(&'a I) -> Result<T, E> + Sync,
    mut take: impl FnMut(T),
) -> Result<(), E> {
    let (next, work) = (&AtomicUsize::new(0), &work);
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for sender in vec![sender; at_once.min(items.len())] {
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Ordering::SeqCst);
                    let Some(result) = items.get(index).map(work) else { break };
                    if result.is_err() {
                        next.store(items.len(), Ordering::SeqCst);
                    }
                    // The receiver outlives the workers.
                    let _ = sender.send((index, result));
                }
            });
        }
        let (mut early, mut taken) = (BTreeMap::new(), 0);
        for (index, result) in &receiver {
            early.insert(index, result);
            while let Some(result) = early.remove(&taken) {
                take(result?);
                taken += 1;
            }
        }
        Ok(())
    })
}

/// Runs `work` on all items at once.
pub fn map<'a, I: Sync, T: Send>(items: &'a [I], work: impl Fn(&'a I) -> T + Sync) -> Vec<T> {
    let mut results = Vec::new();
    let work = |item| Ok::<_, Infallible>(work(item));
    let Ok(()) = try_each(items, items.len(), work, |result| results.push(result));
    results
}

/// Runs two functions at once.
pub fn join<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap_or_else(|panic| resume_unwind(panic)), second)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;

    #[test]
    fn results_keep_their_order_although_the_first_item_ends_last() {
        // One worker holds item 0 until the other has finished item 1 and has come to item 2.
        let (meeting, mut taken) = (Barrier::new(2), Vec::new());
        let work = |item: &u32| {
            if *item != 1 {
                meeting.wait();
            }
            Ok::<_, ()>(*item)
        };
        try_each(&[0, 1, 2], 2, work, |item| taken.push(item)).unwrap();
        assert_eq!(taken, [0, 1, 2]);
    }

    #[test]
    fn an_error_keeps_earlier_results_and_begins_no_later_item() {
        let (begun, mut taken) = (Mutex::new(Vec::new()), Vec::new());
        let work = |item: &u32| {
            begun.lock().unwrap().push(*item);
            if *item == 1 { Err(()) } else { Ok(*item) }
        };
        assert!(try_each(&[0, 1, 2], 1, work, |item| taken.push(item)).is_err());
        assert_eq!((taken, begun.into_inner().unwrap()), (vec![0], vec![0, 1]));
    }
}
