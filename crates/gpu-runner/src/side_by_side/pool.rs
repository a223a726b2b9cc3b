//! Works on several items at once, and gives the results in the items' order.

use std::{
    collections::BTreeMap,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use anyhow::Result;

/// Calls `take` on this thread, as soon as an item and all before it are done. After an error no
/// further item is begun, and those that are under way are waited for.
pub(super) fn in_order<I: Sync, T: Send>(
    items: &[I],
    at_once: usize,
    work: impl Fn(&I) -> Result<T> + Sync,
    mut take: impl FnMut(T),
) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use anyhow::ensure;

    use super::*;

    #[test]
    fn results_keep_their_order_although_the_first_item_ends_last() {
        // One worker holds item 0 until the other has finished item 1 and has come to item 2.
        let (meeting, mut taken) = (Barrier::new(2), Vec::new());
        let work = |item: &u32| {
            if *item != 1 {
                meeting.wait();
            }
            Ok(*item)
        };
        in_order(&[0, 1, 2], 2, work, |item| taken.push(item)).unwrap();
        assert_eq!(taken, [0, 1, 2]);
    }

    #[test]
    fn an_error_keeps_earlier_results_and_begins_no_later_item() {
        let (begun, mut taken) = (Mutex::new(Vec::new()), Vec::new());
        let work = |item: &u32| {
            begun.lock().unwrap().push(*item);
            ensure!(*item != 1, "broken");
            Ok(*item)
        };
        assert!(in_order(&[0, 1, 2], 1, work, |item| taken.push(item)).is_err());
        assert_eq!((taken, begun.into_inner().unwrap()), (vec![0], vec![0, 1]));
    }
}
