//! What the reader finds in each format, and what it refuses.

use std::{
    fs,
    io::{self, Cursor, Read, Seek, SeekFrom},
};

use gpu_core::{ErrorKind, join};
use gpu_inspect::{ContainerEntry, FileContents, FileFormat, fatbin_ranges, read_file};

use crate::bytes::{DefinedSymbol::*, *};

/// `part: images of a container | images of the next`, for each part.
fn outline(contents: &FileContents) -> Vec<String> {
    let parts = contents.parts.iter().map(|part| {
        let containers = part.containers.iter().map(|container| join(&container.entries, " "));
        format!("{}: {}", part.name, join(containers, " | "))
    });
    parts.collect()
}

#[track_caller]
fn assert_refused(bytes: &[u8], reason: &str) {
    let error = read(bytes).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Input);
    assert!(error.message.contains(reason) && error.hint.is_some(), "{error}");
}

fn one_image() -> Vec<u8> {
    fatbin(&[sass("12.9", "80")])
}

#[test]
fn fatbins_in_a_row_keep_their_suffixes_and_places() {
    let first = fatbin(&[sass("12.9", "90a"), sass("12.9", "100f"), ptx("8.8", "80")]);
    let contents = read(&[&first[..], &[0; 9001], &one_image(), &[0; 3]].concat()).unwrap();
    assert_eq!(outline(&contents), ["file: sm_90a sm_100f compute_80 | sm_80"]);
    assert_eq!(contents.parts[0].containers[1].bytes.start, first.len() as u64 + 9001);
}

#[test]
fn each_format_is_told_by_its_content() {
    let code = (".nv_fatbin", &*one_image());
    for (bytes, format, part) in [
        (cubin("12.9", 86, Kernel, 0), FileFormat::Cubin, "file: sm_86"),
        (cubin("13.1", 100, Kernel, 0), FileFormat::Cubin, "file: sm_100?"),
        (ptx_text("9.1", "120f"), FileFormat::Ptx, "file: compute_120f"),
        (elf(OBJECT, &[code]), FileFormat::Object, "file: sm_80"),
        (elf(LIBRARY, &[code]), FileFormat::SharedLibrary, "file: sm_80"),
        (elf(LIBRARY, &[(".interp", b"ld.so"), code]), FileFormat::Executable, "file: sm_80"),
        (elf(EXECUTABLE, &[code]), FileFormat::Executable, "file: sm_80"),
        (archive(&[("k.o", &object(code.1))]), FileFormat::Archive, "file(k.o): sm_80"),
        (wheel(&[("p/k.fatbin", code.1)]), FileFormat::Wheel, "file(p/k.fatbin): sm_80"),
    ] {
        let contents = read(&bytes).unwrap();
        assert_eq!((contents.format, outline(&contents)), (format, vec![part.to_owned()]));
    }
}

#[test]
fn only_members_with_device_code_are_parts() {
    let host = elf(OBJECT, &[(".text", b"code")]);
    let rlib = archive(&[("lib.rmeta", b"odd"), ("h.o", &host), ("k.o", &object(&one_image()))]);
    let large = elf(LIBRARY, &[(".data", &vec![0; 5 << 20]), (".nv_fatbin", &one_image())]);
    let bytes = wheel(&[("p/a.py", b"pass"), ("p/k.a", &rlib), ("p/\x1b[2J.so", &large)]);
    assert_eq!(
        outline(&read(&bytes).unwrap()),
        ["file(p/k.a)(k.o): sm_80", "file(p/?[2J.so): sm_80"]
    );
}

#[test]
fn the_driver_of_an_image_follows_its_toolkit_isa_and_compression() {
    // The note straddles two steps of the search.
    let far_note = entry(2, "100", &cubin("13.1", 100, Kernel, (24 << 10) - 176));
    for (stored, expected) in [
        (sass("11.8", "80"), "11.0 none"),
        (lz4(&sass("12.9", "80")), "12.0 lz4"),
        (zstd(&sass("12.9", "100")), "12.4 zstd"),
        (lz4(&far_note), "13.0 lz4"),
        (zstd(&far_note), "13.0 zstd"),
        (lz4(&ptx("8.5", "80")), "12.5 lz4"),
        (zstd(&ptx("9.1", "80")), "13.1 zstd"),
    ] {
        let entry = read(&fatbin(&[stored])).unwrap().parts[0].containers[0].entries[0];
        let ContainerEntry::Image { shipped, compression, .. } = entry else {
            panic!("{expected}")
        };
        assert_eq!(format!("{} {compression}", shipped.driver), expected);
    }
}

#[test]
fn ptx_is_for_the_target_in_its_text() {
    let mislabelled = fatbin(&[entry(1, "90", &ptx_text("8.8", "90a"))]);
    assert_eq!(outline(&read(&mislabelled).unwrap()), ["file: compute_90a"]);
}

#[test]
fn a_fatbin_cut_anywhere_is_refused() {
    let whole = fatbin(&[sass("12.9", "80"), zstd(&ptx("8.8", "80"))]);
    for size in 4..whole.len() {
        assert_refused(&whole[..size], "`file` is damaged");
    }
}

#[test]
fn a_cut_file_of_any_other_binary_format_is_refused() {
    let object = object(&one_image());
    let packed = [archive(&[("k.o", &object)]), wheel(&[("k.o", &object)])];
    for whole in [&object, &cubin("13.1", 80, Kernel, 0), &packed[0], &packed[1]] {
        assert_refused(&whole[..whole.len() - 30], "is damaged");
    }
}

#[test]
fn absurd_sizes_are_refused() {
    let zipped = || fatbin(&[zstd(&sass("12.9", "80"))]);
    assert_refused(&patch(one_image(), 8, 8, u64::MAX), "runs past the end");
    for (at, width, value) in [(4, 4, 0), (4, 4, 1 << 31), (8, 8, u64::MAX), (56, 8, 1 << 40)] {
        assert_refused(&patch(zipped(), 16 + at, width, value), "impossible size");
    }
    let object = object(&one_image());
    let section_size = object.len() - 32;
    assert_refused(&patch(object, section_size, 8, u64::MAX), "runs past the end");
}

#[test]
fn an_image_that_is_not_what_its_header_says_is_refused() {
    assert_refused(&fatbin(&[entry(2, "80", &[1; 100])]), "not a cubin");
    assert_refused(&fatbin(&[entry(1, "80", b"words")]), "no `.version`");
    assert_refused(&patch(fatbin(&[zstd(&ptx("8.8", "80"))]), 80, 4, 0), "is damaged");
    assert_refused(&[one_image(), vec![9; 16]].concat(), "no fatbin starts at byte");
}

#[test]
fn a_damaged_member_is_named() {
    let cut = &one_image()[..100];
    assert_refused(&archive(&[("k.o", &object(cut))]), "`file(k.o)` is damaged");
}

/// A field of the directory's entry for the only member of a wheel.
fn wheel_stating(field: usize, value: u64) -> Vec<u8> {
    let bytes = wheel(&[("k", &[one_image(), vec![0; 20_000]].concat())]);
    let entry = memchr::memmem::rfind(&bytes, b"PK\x01\x02").unwrap();
    patch(bytes, entry + field, 4, value)
}

#[test]
fn a_wheel_member_must_match_its_checksum_and_size() {
    for (field, value) in [(16, 1), (24, 17_000), (24, 1 << 20)] {
        assert_refused(&wheel_stating(field, value), "`file(k)` is damaged");
    }
}

#[test]
fn a_wheel_that_states_too_much_is_refused_before_it_is_expanded() {
    let mut bytes = wheel(&["a", "b", "c", "d", "e"].map(|name| (name, &b"text"[..])));
    for entry in memchr::memmem::find_iter(&bytes.clone(), b"PK\x01\x02") {
        bytes = patch(bytes, entry + 24, 4, 4_000_000_000);
    }
    assert_refused(&bytes, "more than 16 GiB");
}

#[test]
fn nesting_and_counts_are_limited() {
    let nested = |depth| (0..depth).fold(one_image(), |inner, _| archive(&[("a", &inner)]));
    assert_eq!(outline(&read(&nested(4)).unwrap()), ["file(a)(a)(a)(a): sm_80"]);
    assert_refused(&nested(5), "nested more than 4 deep");
    assert_refused(&fatbin(&[entry(8, "80", b"").repeat(500_000)]), "more than 500000 containers");
    let member = &archive(&[("a", b"")])[8..];
    assert_refused(&[b"!<arch>\n", &*member.repeat(200_001)].concat(), "more than 200000 members");
}

#[test]
fn files_of_other_kinds_are_refused() {
    for bytes in [&b""[..], b"hello", b"MZ\x90\x00", b"\x7fELF\x01\x01\x01"] {
        assert_refused(bytes, "not a kind of file");
    }
    assert_refused(b"!<thin>\n", "thin archive");
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path(), &folder.path().join("missing")] {
        assert_eq!(read_file(path).unwrap_err().kind, ErrorKind::Input);
    }
}

#[test]
fn a_large_image_is_not_read_to_its_end() {
    struct CountingReader<'a> {
        file: Cursor<&'a [u8]>,
        taken: &'a mut usize,
    }
    impl Read for CountingReader<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.file.read(buffer).inspect(|count| *self.taken += count)
        }
    }
    impl Seek for CountingReader<'_> {
        fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
            self.file.seek(to)
        }
    }
    let code = [cubin("13.1", 90, Kernel, 0), vec![1; 8 << 20]].concat();
    let bytes = elf(LIBRARY, &[(".nv_fatbin", &fatbin(&[entry(2, "90", &code)]))]);
    let mut taken = 0;
    let source = CountingReader { file: Cursor::new(&bytes), taken: &mut taken };
    let contents = gpu_inspect::read("file", source).unwrap();
    assert_eq!(outline(&contents), ["file: sm_90"]);
    assert!(taken < 100_000, "{taken}");
}

#[test]
fn ranges_are_those_of_the_fatbins_that_a_driver_can_load() {
    let wanted = [one_image(), fatbin(&[ptx("8.8", "90")])];
    let empty = fatbin(&[entry(2, "80", &cubin("12.9", 80, Data, 0))]);
    let bytes = archive(&[
        ("a.o", &object(&[empty, wanted[0].clone()].concat())),
        ("rdc.o", &elf(OBJECT, &[("__nv_relfatbin", &one_image())])),
        ("k.ptx", &ptx_text("8.8", "80")),
        ("b.o", &object(&wanted[1])),
    ]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &bytes).unwrap();
    let ranges = fatbin_ranges(file.path()).unwrap();
    let found: Vec<_> =
        ranges.iter().map(|range| &bytes[range.start as usize..range.end as usize]).collect();
    assert_eq!(found, wanted);

    fs::write(&file, wheel(&[("k.a", &bytes)])).unwrap();
    assert_eq!(fatbin_ranges(file.path()).unwrap_err().kind, ErrorKind::Input);
}
