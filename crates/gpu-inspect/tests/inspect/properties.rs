//! No input makes the reader panic, or allocate what a header asks for.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::LazyLock,
};

use gpu_core::{ErrorKind, arch::Sm};
use gpu_inspect::{InspectReport, InspectRequest};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use crate::bytes::{DefinedSymbol::*, *};

/// The reader's largest buffer is zstd's for input, of 128 KiB.
const LARGEST_ALLOWED: usize = 1 << 20;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

struct WatchingAllocator;

#[global_allocator]
static ALLOCATOR: WatchingAllocator = WatchingAllocator;

// SAFETY: every request goes to `System` as it is.
unsafe impl GlobalAlloc for WatchingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller has made the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had the pointer from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

static SAMPLES: LazyLock<[Vec<u8>; 7]> = LazyLock::new(|| {
    let fatbin =
        fatbin(&[lz4(&sass("12.9", "90a")), zstd(&sass("13.1", "100f")), ptx("8.8", "80")]);
    let object = object(&fatbin);
    let archive = archive(&[("k.o", &object)]);
    let wheel = wheel(&[("k.a", &archive), ("k.py", b"pass")]);
    let [old, new] = [cubin("12.9", 80, Kernel, 0), cubin("13.1", 100, Data, 0)];
    [fatbin, object, archive, wheel, old, new, ptx_text("8.8", "90a")]
});

fn survives(bytes: &[u8]) -> Result<(), TestCaseError> {
    LARGEST.set(0);
    let result = read(bytes);
    prop_assert!(LARGEST.get() <= LARGEST_ALLOWED, "allocated {} bytes", LARGEST.get());
    match result {
        Ok(contents) => {
            let report = InspectReport::new(
                vec![contents],
                InspectRequest { gpus: vec![Sm(90)], ..Default::default() },
            );
            let runs = report.files[0].gpus.first().is_some_and(|gpu| gpu.verdict.runs());
            prop_assert_eq!(report.check().is_ok(), runs);
        }
        Err(error) => prop_assert!(error.kind == ErrorKind::Input && error.hint.is_some()),
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_after_any_start_are_survived(
        sample: Index, kept in 0..64_usize, rest in vec(any::<u8>(), 0..200)
    ) {
        survives(&[&sample.get(&*SAMPLES)[..kept], &rest].concat())?;
    }

    #[test]
    fn any_numbers_written_into_a_valid_file_are_survived(
        sample: Index,
        edits in vec((any::<Index>(), 1..=8_usize, any::<u64>(), 0..64_u32), 1..4),
    ) {
        let mut bytes = sample.get(&*SAMPLES).clone();
        for (at, width, value, shift) in edits {
            let at = at.index(bytes.len() - width + 1);
            bytes = patch(bytes, at, width, value >> shift);
        }
        survives(&bytes)?;
    }
}

#[test]
fn a_huge_table_is_refused_even_if_the_file_has_room_for_it() {
    let small = elf(OBJECT, &[]);
    let names_size = small.len() - 32;
    let bytes = [patch(small, names_size, 8, 65 << 20), vec![0; 66 << 20]].concat();
    survives(&bytes).unwrap();
    assert!(read(&bytes).is_err());
}
