//! Verdicts, and what people and scripts are told of them.

use gpu_core::{ErrorKind, arch::Sm, join};
use gpu_inspect::{InspectReport, InspectRequest, parse_driver};
use serde_json::json;

use crate::bytes::{DefinedSymbol::*, *};

fn report(bytes: &[u8], gpus: &[u32], driver: Option<&str>) -> InspectReport {
    let gpus = gpus.iter().copied().map(Sm).collect();
    let driver = driver.map(|text| parse_driver(text).unwrap());
    InspectReport::new(
        vec![read(bytes).unwrap()],
        InspectRequest { gpus, driver, ..Default::default() },
    )
}

/// The verdict in words, having checked that the exit status agrees with it.
fn verdict(bytes: &[u8], gpu: u32, driver: Option<&str>) -> String {
    let report = report(bytes, &[gpu], driver);
    let expected = (!report.files[0].gpus[0].verdict.runs()).then_some(ErrorKind::Check);
    assert_eq!(report.check().err().map(|error| error.kind), expected);
    report.files[0].gpu_rows()[0][3].clone()
}

fn usual() -> Vec<u8> {
    fatbin(&[sass("12.9", "80"), sass("12.9", "90a"), lz4(&ptx("8.8", "80"))])
}

fn no_kernel() -> Vec<u8> {
    fatbin(&[entry(2, "80", &cubin("12.9", 80, Data, 0))])
}

#[test]
fn without_a_list_the_common_gpus_are_shown_and_none_is_required() {
    let report = report(&usual(), &[], None);
    let rows: Vec<_> = report.files[0].gpu_rows().iter().map(|row| join(row, " | ")).collect();
    for row in [
        "sm_75 | Turing | T4, RTX 2080, GTX 1660 | will not run",
        "sm_86 | Ampere | A10, A40, RTX 3090 | native from driver 525 (CUDA 12.0)",
        "sm_87 | Ampere | Jetson Orin | JIT from driver 575 (CUDA 12.9)",
        "sm_100 | Blackwell | B200, GB200 | JIT from driver 575 (CUDA 12.9)",
    ] {
        assert!(rows.contains(&row.to_owned()), "{row} is not in {rows:#?}");
    }
    assert_eq!(report.check(), Ok(()));
}

#[test]
fn a_gpu_that_is_not_listed_is_judged_too() {
    assert_eq!(verdict(&usual(), 140, None), "JIT from driver 575 (CUDA 12.9)");
}

#[test]
fn a_driver_older_than_the_gpu_runs_nothing() {
    let bytes = fatbin(&[sass("12.9", "120")]);
    assert_eq!(verdict(&bytes, 120, Some("535")), "will not run before driver 570 (CUDA 12.8)");
    let hint = report(&bytes, &[120], Some("535")).check().unwrap_err().hint.unwrap();
    assert!(hint.starts_with("no older driver supports sm_120"), "{hint}");
}

#[test]
fn the_driver_of_a_file_suits_all_its_containers() {
    let bytes = [fatbin(&[sass("13.1", "80")]), fatbin(&[ptx("8.2", "80")])].concat();
    assert_eq!(verdict(&bytes, 80, None), "JIT from driver 580 (CUDA 13.0)");
}

#[test]
fn what_cannot_be_decoded_is_unknown_unless_another_image_runs() {
    let new_flag = patch(sass("12.9", "90"), 44, 1, 1);
    let no_toolkit = entry(2, "90", &patch(cubin("12.9", 90, Kernel, 0), 20, 4, 1));
    let [lto, concat, new_kind] = [8, 256, 77].map(|kind| entry(kind, "90", b"opaque"));
    for undecoded in [lto, concat, new_kind, new_flag, no_toolkit] {
        let bytes = fatbin(&[undecoded, sass("12.9", "80")]);
        assert_eq!(verdict(&bytes, 90, None), "unknown");
        assert!(verdict(&bytes, 80, None).starts_with("native"));
    }
}

#[test]
fn a_bare_cubin_is_only_known_to_run_on_its_own_gpu_where_suffixes_exist() {
    let bytes = cubin("13.1", 100, Kernel, 0);
    assert!(verdict(&bytes, 100, None).starts_with("native"));
    assert_eq!(verdict(&bytes, 103, None), "unknown");
    assert_eq!(verdict(&bytes, 120, None), "will not run");
    assert!(verdict(&cubin("13.1", 80, Kernel, 0), 86, None).starts_with("native"));
}

#[test]
fn a_container_with_no_kernel_fails_no_gpu() {
    assert!(verdict(&[no_kernel(), usual()].concat(), 120, None).starts_with("JIT"));
}

#[test]
fn a_kernel_in_any_image_makes_its_container_count() {
    let guarded = fatbin(&[entry(2, "80", &cubin("12.9", 80, Data, 0)), sass("12.9", "90")]);
    assert_eq!(verdict(&[guarded, usual()].concat(), 120, None), "1 of 2 containers: will not run");
}

#[test]
fn code_from_before_the_device_link_does_not_count_in_a_program() {
    let linked = fatbin(&[sass("12.9", "80")]);
    for file_type in [EXECUTABLE, LIBRARY] {
        let bytes = elf(file_type, &[(".nv_fatbin", &linked), ("__nv_relfatbin", &usual())]);
        assert_eq!(verdict(&bytes, 90, None), "will not run");
    }
}

#[test]
fn ptx_that_is_yet_to_be_linked_promises_nothing() {
    let bytes = elf(OBJECT, &[("__nv_relfatbin", &usual())]);
    assert!(verdict(&bytes, 86, None).starts_with("native"));
    assert_eq!(verdict(&bytes, 120, None), "unknown");
}

#[test]
fn relocatable_sass_outside_an_object_may_never_be_linked() {
    let unlinked = patch(cubin("12.9", 80, Kernel, 0), 16, 2, OBJECT.into());
    let embedded = elf(EXECUTABLE, &[(".nv_fatbin", &fatbin(&[entry(2, "80", &unlinked)]))]);
    for bytes in [unlinked, embedded] {
        assert_eq!(verdict(&bytes, 80, None), "unknown");
    }
}

#[test]
fn a_file_with_no_device_code_fails_even_without_a_list() {
    let never_linked = elf(EXECUTABLE, &[("__nv_relfatbin", &usual())]);
    let empty_ptx = b".version 8.8\n.target sm_80\n".to_vec();
    for bytes in
        [elf(LIBRARY, &[]), archive(&[]), no_kernel(), fatbin(&[]), never_linked, empty_ptx]
    {
        let error = report(&bytes, &[], None).check().unwrap_err();
        assert_eq!((error.kind, &*error.message), (ErrorKind::Check, "`file` has no device code"));
    }
}

#[test]
fn a_failure_names_each_part_that_lacks_code() {
    let hopper = fatbin(&[sass("12.9", "90a")]);
    let mixed = object(&[hopper.clone(), usual()].concat());
    let bytes =
        archive(&[("all.o", &object(&usual())), ("mixed.o", &mixed), ("h.o", &object(&hopper))]);
    let expected = format!(
        "`file(mixed.o)` lacks code that runs on sm_80 (A100, A30)
  its container at byte {} holds: SASS sm_90a, no PTX
  that GPU runs 1 of its 2 containers
  if it uses that code only on other GPUs, pass `--allow-partial 'file'`
  also: `file(h.o)` lacks code that runs on sm_80 (A100, A30)
  hint: build it for sm_80 too, or take that GPU out of `--for`",
        memchr::memmem::find(&bytes, &hopper).unwrap()
    );
    assert_eq!(report(&bytes, &[80, 90], None).check().unwrap_err().to_string(), expected);
}

#[test]
fn with_native_jit_does_not_count() {
    let native = |gpu| InspectRequest { native: true, ..allowing(gpu, &[]) };
    assert_eq!(judged(&usual(), native(86)).error, None);
    let error = judged(&usual(), native(120)).error.unwrap();
    assert!(error.starts_with("`file` needs JIT on sm_120"), "{error}");
}

#[test]
fn zstd_is_named_only_where_it_is_what_needs_the_newer_driver() {
    let packed = fatbin(&[zstd(&sass("12.9", "80"))]);
    assert_eq!(
        verdict(&packed, 80, None),
        "native from driver 550 (CUDA 12.4), because of zstd compression"
    );
    let error = report(&packed, &[80], Some("535")).check().unwrap_err().to_string();
    assert!(error.contains("zstd; without that, driver 525 (CUDA 12.0) would do"), "{error}");

    let beside_newer_ptx = [packed, fatbin(&[ptx("8.4", "80")])].concat();
    let newer_toolkit = fatbin(&[zstd(&sass("13.1", "80"))]);
    for bytes in [beside_newer_ptx, newer_toolkit, fatbin(&[zstd(&ptx("8.4", "80"))])] {
        assert!(!verdict(&bytes, 80, Some("535")).contains("zstd"));
    }
}

/// A container for each list of archs, in which `p80` is PTX.
fn fatbins(containers: &[&str]) -> Vec<u8> {
    let image = |arch: &str| {
        arch.strip_prefix('p').map_or_else(|| sass("12.9", arch), |arch| ptx("8.8", arch))
    };
    let container = |archs: &&str| fatbin(&Vec::from_iter(archs.split(' ').map(image)));
    containers.iter().flat_map(container).collect()
}

fn binary(file_type: u16, containers: &[&str]) -> Vec<u8> {
    elf(file_type, &[(".nv_fatbin", &fatbins(containers))])
}

fn allowing(gpu: u32, globs: &[&str]) -> InspectRequest {
    let allow_partial = globs.iter().map(|glob| glob.parse().unwrap()).collect();
    InspectRequest { gpus: vec![Sm(gpu)], allow_partial, ..Default::default() }
}

struct ShownVerdict {
    row: String,
    error: Option<String>,
}

fn judged(bytes: &[u8], request: InspectRequest) -> ShownVerdict {
    let report = InspectReport::new(vec![read(bytes).unwrap()], request);
    let error = report.check().err().map(|error| error.to_string());
    ShownVerdict { row: report.files[0].gpu_rows()[0][3].clone(), error }
}

#[test]
fn a_library_with_sources_for_other_gpus_is_told_from_one_that_lacks_the_gpu() {
    let like_nccl = binary(LIBRARY, &["80 90 100", "80 90 100", "100f"]);
    assert_eq!(verdict(&like_nccl, 90, None), "partial: 2 of 3 containers run");
    assert_eq!(verdict(&like_nccl, 75, None), "will not run");
    assert_eq!(
        judged(&like_nccl, allowing(90, &["file"])).row,
        "native from driver 525 (CUDA 12.0); 1 of 3 containers left out as extra"
    );
}

#[test]
fn a_library_of_nvidias_needs_no_option_and_a_users_of_the_same_name_does() {
    let code = fatbins(&["75 80 90 p90", "80 90 p80 p90", "100f"]);
    let cublas = named_library("libcublas.so.12", "libcublas.so.12", &code);
    assert_eq!(
        verdict(&cublas, 75, None),
        "native from driver 525 (CUDA 12.0); 2 of 3 containers left out as extra"
    );
    assert_eq!(verdict(&cublas, 70, None), "will not run");
    assert!(verdict(&cublas, 90, Some("470")).contains("will not run before driver 525"));

    for (soname, export) in [("libcublas.so.12", "my_gemm"), ("libapp.so.1", "cublasCreate_v2")] {
        let own = named_library(soname, export, &code);
        let both = wheel(&[("nvidia/renamed.so", &cublas), ("app/libcublas.so.12", &own)]);
        let error = judged(&both, allowing(90, &[])).error.unwrap();
        assert!(error.contains("app/libcublas.so.12") && !error.contains("renamed"), "{error}");
    }
}

#[test]
fn nvidias_ptx_for_older_gpus_asks_no_newer_driver_where_the_library_has_sass() {
    let code = fatbins(&["75 80 90 p90", "52 p52"]);
    let library = named_library("libcublasLt.so.12", "libcublasLt.so.12", &code);
    assert!(verdict(&library, 75, Some("535")).starts_with("native"));
    assert!(verdict(&library, 120, Some("570")).starts_with("will not run before driver 575"));
    assert_eq!(verdict(&library, 61, None), "1 of 2 containers: will not run");
}

#[test]
fn code_that_is_kept_as_data_is_judged_too() {
    let hopper = [fatbins(&["90 p90"]), cubin("12.9", 90, Kernel, 0), ptx_text("8.8", "90")];
    // The second length puts the code's first bytes on both sides of a read.
    for (code, gap) in hopper.iter().flat_map(|code| [(code, 3), (code, (256 << 10) - 2)]) {
        let data = [&vec![1; gap], &code[..], b"app.version = 1"].concat();
        let program = elf(EXECUTABLE, &[(".nv_fatbin", &usual()), (".rodata", &data)]);
        assert_eq!(verdict(&program, 80, None), "1 of 2 containers: will not run");
        assert_eq!(judged(&program, allowing(90, &[])).error, None);
        assert_eq!(judged(&program, allowing(80, &["file"])).error, None);
    }
    let strings = [ptx_text("8.8", "80"), ptx_text("8.8", "90")].concat();
    let program = elf(EXECUTABLE, &[(".rodata", &strings)]);
    assert_eq!(verdict(&program, 80, None), "1 of 2 containers: will not run");
}

#[test]
fn a_member_with_no_section_table_is_not_passed_over() {
    let hopper = fatbins(&["90"]);
    let stripped = patch(elf(LIBRARY, &[(".nv_fatbin", &hopper)]), 40, 8, 0);
    for (member, expected) in [
        (stripped, "1 of 2 containers: will not run"),
        ([b"MZ\x90\x00", &hopper[..]].concat(), "1 of 2 containers: will not run"),
        (b"BC\xc0\xde".to_vec(), "1 of 2 containers: unknown"),
    ] {
        assert_eq!(verdict(&wheel(&[("a", &usual()), ("b", &member)]), 80, None), expected);
    }
}

#[test]
fn a_driver_that_has_dropped_a_gpu_runs_nothing_on_it() {
    let volta = fatbins(&["70"]);
    assert!(verdict(&volta, 70, Some("580")).starts_with("native"));
    assert_eq!(verdict(&volta, 70, Some("590")), "will not run");
    let error = report(&volta, &[70], Some("590")).check().unwrap_err();
    assert_eq!(error.message, "no driver after 580 (CUDA 13.0) supports sm_70");
}

#[test]
fn a_binary_with_one_module_missing_fails() {
    for missing in ["80", "100", "100f"] {
        let program = binary(EXECUTABLE, &["80 90 100", "80 90 100", missing]);
        assert_eq!(verdict(&program, 90, None), "1 of 3 containers: will not run");
    }
    for missing in ["80", "100", "100a", "100f", "80 100f"] {
        let library = binary(LIBRARY, &["80 90 100", "80 90 100", missing]);
        assert_eq!(verdict(&library, 90, None), "partial: 2 of 3 containers run");
        assert!(report(&library, &[90], None).check().is_err());
    }
}

#[test]
fn partial_code_is_accepted_only_in_the_binaries_that_the_user_names() {
    let library = binary(LIBRARY, &["80 90", "80"]);
    let both = wheel(&[("k/libblas.so.1", &library), ("k/own.so", &library)]);
    let error = judged(&both, allowing(90, &["libblas*"])).error.unwrap();
    assert!(error.starts_with("some of the kernels in `file(k/own.so)`"), "{error}");
    assert!(error.contains("--allow-partial 'own.so'") && !error.contains("libblas"), "{error}");

    let accepted = judged(&both, allowing(90, &["libblas*", "file(k/own.so)"]));
    assert_eq!(accepted.error, None);
    assert!(accepted.row.ends_with("; 2 of 4 containers left out as extra"), "{}", accepted.row);
}

#[test]
fn the_members_of_an_archive_are_one_binary_and_those_of_a_wheel_are_not() {
    let (common, ampere) = (binary(OBJECT, &["80 90"]), binary(OBJECT, &["80"]));
    let members = [("common.o", &*common), ("ampere.o", &*ampere)];
    assert_eq!(judged(&archive(&members), allowing(90, &["file"])).error, None);
    assert_eq!(
        judged(&wheel(&members), allowing(90, &["*"])).row,
        "1 of 2 containers: will not run"
    );
}

#[test]
fn allowing_partial_code_excuses_neither_the_common_code_nor_an_old_driver() {
    let stray = binary(LIBRARY, &["75 80", "75 80", "90"]);
    assert!(judged(&stray, allowing(90, &["*"])).error.unwrap().contains("lacks code"));

    let newer = [fatbin(&[sass("12.9", "80"), sass("12.9", "90")]), fatbin(&[sass("13.1", "90")])];
    let request = InspectRequest { driver: parse_driver("575").ok(), ..allowing(90, &["*"]) };
    assert!(judged(&newer.concat(), request).error.unwrap().contains("needs driver 580"));
}

#[test]
fn one_bad_file_among_several_fails_the_check() {
    let files = [usual(), fatbin(&[sass("12.9", "90")])].map(|bytes| read(&bytes).unwrap());
    let report = InspectReport::new(
        files.into(),
        InspectRequest { gpus: vec![Sm(80)], ..Default::default() },
    );
    assert_eq!(report.check().unwrap_err().kind, ErrorKind::Check);
}

#[test]
fn containers_that_hold_the_same_share_a_row() {
    let report = report(&[usual(), no_kernel(), usual()].concat(), &[], None);
    assert_eq!(
        report.files[0].code_rows(),
        [
            ["file", "2", "sm_80 sm_90a", "compute_80", "PTX ISA 8.8, lz4"],
            ["file", "1", "sm_80", "-", "no kernel"],
        ]
    );
}

#[test]
fn json_has_the_request_the_contents_and_the_verdicts() {
    let bytes = fatbin(&[lz4(&ptx("8.8", "80")), entry(8, "80", b"")]);
    let entries = json!([
        { "kind": "image", "arch": "sm_80", "code": "ptx", "driver": "12.9", "isa": "8.8",
          "compression": "lz4", "suffix_hidden": false },
        { "kind": "lto-ir" },
    ]);
    let container = json!({
        "bytes": { "start": 0, "end": bytes.len() },
        "has_kernels": true, "relocatable": false, "entries": entries,
    });
    let file = json!({
        "name": "file", "format": "fatbin", "binaries": [],
        "parts": [{ "name": "file", "format": "fatbin", "zipped": false, "containers": [container] }],
        "gpus": [{ "gpu": "sm_80", "generation": "Ampere", "cards": "A100, A30",
                   "verdict": "jit", "driver": "12.9", "lacking": 0, "extra": 0,
                   "driver_without_zstd": null }],
    });
    assert_eq!(
        serde_json::to_value(report(&bytes, &[80], Some("580"))).unwrap(),
        json!({ "for": ["sm_80"], "driver": "13.0", "native": false, "allow_partial": [],
                "glibc": null, "files": [file] })
    );
}
