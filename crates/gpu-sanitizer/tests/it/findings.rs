//! What is read from a log, and how it is shown.

use gpu_core::join;
use gpu_sanitizer::{Allocation, FindingKind, SanitizerOutcome};
use insta::assert_snapshot;

use crate::{bad_write, fixture, passed, prefixed, summary, without_offsets};

fn rendered(log: &str) -> String {
    join(passed(log).findings.iter().map(|finding| finding.render(None)), "\n\n")
}

#[test]
fn a_finding_shows_its_source_line() {
    let finding = &passed(fixture!("out-of-bounds")).findings[0];
    assert_snapshot!(finding.render(Some("\tout[i] = value;\r\n")), @"
    error[invalid-access]: Invalid __global__ write of size 4 bytes: out of bounds
      --> /app/my kernels/fill.cu:12
       |
    12 |     out[i] = value;
       |     ^^^^^^^^^^^^^^^
       = kernel: fill
       = count: 3 errors
       = first: thread (232,0,0) in block (3,0,0)
       = note: Access to 0x7f5a2c000fa0 is out of bounds and is 1 bytes after the nearest allocation at 0x7f5a2c000000 of size 4,000 bytes
    ");
    assert_eq!(finding.render(Some("  ")), finding.render(None));
}

#[test]
fn a_leak_points_at_the_project_s_own_code() {
    assert_snapshot!(rendered(fixture!("leak")), @"
    error[leak]: leak of device memory
      --> /app/src/lib.rs:54
       = note: Leaked 16,384 bytes at 0x7f5a2c200000
       = in: cuMemAlloc_v2
       = in: app::scratch at /app/src/lib.rs:54
       = libraries: app-5d1f, libcuda.so.1
    ");
    let allocation = Allocation { address: "0x7f5a2c200000".to_owned(), size: 16384 };
    assert_eq!(passed(fixture!("leak")).findings[0].allocation, Some(allocation));
}

#[test]
fn a_race_shows_both_sides() {
    assert_snapshot!(rendered(fixture!("race")), @"
    error[race]: race on shared memory
     --> /app/src/reduce.cu:9
      = kernel: ns::reduce<float>
      = access: write in ns::reduce<float> at /app/src/reduce.cu:9
      = access: read in ns::reduce<float> at /app/src/reduce.cu:14
    ");
    assert_snapshot!(rendered(fixture!("race-warning")), @"
    error[race]: race on shared memory
      --> /app/src/scan.cu:22
       = kernel: scan
       = first: thread (4,0,0) in block (2,0,0)
       = access: write in scan at /app/src/scan.cu:22
       = access: read in scan at /app/src/scan.cu:21
       = note: (Warp Level Programming) Potential WAR hazard detected at __shared__ 0x10 in block (2,0,0) :
       = note: Current Value : 6, Incoming Value : 10
    ");
}

#[test]
fn uninitialized_memory_is_read_by_kernels_and_by_copies() {
    assert_snapshot!(rendered(fixture!("uninitialized")), @"
    error[uninitialized]: Uninitialized __global__ memory read of size 4 bytes
      = kernel: axpy
      = first: thread (17,0,0) in block (1,0,0)
      = note: Address 0x7f5a2c000444
      = in: axpy+0xd0
      = hint: to see the line, set CARGO_GPU_LINEINFO=1

    error[uninitialized]: Host API memory access error
      --> /app/src/lib.rs:70
       = api: cudaMemcpy
       = note: Host API memory access error at host access to 0x7f5a2c400000 of size 512 bytes
       = note: Uninitialized access at 0x7f5a2c400100 on access by cudaMemcpy source
       = in: app::download at /app/src/lib.rs:70
       = libraries: app-5d1f
    ");
}

#[test]
fn a_fault_in_an_intrinsic_points_at_its_caller() {
    assert_snapshot!(rendered(fixture!("barrier")), @"
    error[barrier]: Barrier error detected. Invalid arguments
     --> /app/src/vote.cu:5
      = kernel: vote
      = first: thread (16,0,0) in block (0,0,0)
      = in: __syncwarp at /cuda/include/sm_30_intrinsics.hpp:110
      = in: exchange at /app/src/vote.cu:5
      = in: vote at /app/src/vote.cu:18
    ");
}

#[test]
fn a_fault_in_a_header_of_the_toolkit_points_at_its_caller() {
    for (header, expected) in [
        ("/x/bin/../targets/x86_64-linux/include/cub/block/block_load.cuh", "/app/sum.cu:16"),
        ("/x/include/device_atomic_functions.hpp", "/app/sum.cu:16"),
        ("/app/cuda/include/add.cuh", "/app/cuda/include/add.cuh:107"),
    ] {
        let log = prefixed(&format!(
            "Invalid __global__ atomic of size 4 bytes
    at atomicAdd(int *, int)+0x70 in {header}:107
        Device Frame: sum(int *)+0x20 in /app/sum.cu:16"
        ));
        assert_eq!(passed(log).findings[0].location.as_ref().unwrap().to_string(), expected);
    }
}

#[test]
fn the_hazards_of_one_race_are_one_finding_in_either_order() {
    let hazard = |number: usize| {
        let write = format!("Write Thread ({number},0,0) at put(int *)+0x{number:x} in a.cu:5");
        let read = format!("Read Thread (0,{number},0) at get(int *)+0xb0 in a.cu:9");
        let other_write = format!("Write Thread (0,{number},0) at put(int *)+0xf0 in a.cu:6");
        let (name, first, second) = match number {
            0..40 => ("WAR", read, write),
            40..64 => ("RAW", write, read),
            64 => ("WAW", other_write, write),
            _ => ("WAW", write, other_write),
        };
        prefixed(&format!(
            "Error: Potential {name} hazard detected at __shared__ 0x{number:x} in block (0,0,0) :
    {first}
    {second}
    Current Value : {number}\n\n"
        ))
    };
    let hazards: String = (0..67).map(hazard).collect();
    let summary = prefixed("RACECHECK SUMMARY: 67 hazards displayed (67 errors, 0 warnings)");
    let outcome = passed(hazards + &summary);
    assert_eq!((outcome.flaw, outcome.unlisted), (None, 0));
    let outlines = outcome.findings.iter().map(|race| {
        format!("{} in {}: {}", race.count, race.kernel.as_ref().unwrap(), race.accesses.join(", "))
    });
    assert_snapshot!(join(outlines, "\n"), @"
    64 in put: write in put at a.cu:5, read in get at a.cu:9
    3 in put: write in put at a.cu:5, write in put at a.cu:6
    ");
}

#[test]
fn an_api_error_names_its_call_and_libraries() {
    assert_snapshot!(rendered(&fixture!("nccl-probes").replace("libnccl", "libcomm")), @r#"
    error[api-error]: Program hit CUDA_ERROR_NOT_FOUND (error 500) due to "named symbol not found" on CUDA API call to cuGetProcAddress_v2
      --> misc/cudawrap.cc:88
       = api: cuGetProcAddress_v2
       = in: loadDriver at misc/cudawrap.cc:88
       = libraries: libcomm.so.2, libcuda.so.1

    error[api-error]: Program hit cudaErrorNoKernelImageForDevice (error 209) due to "no kernel image is available for execution on the device" on CUDA API call to cudaFuncGetAttributes
      --> /app/src/lib.rs:90
       = api: cudaFuncGetAttributes
       = count: 2 errors
       = in: ncclCommInitRank
       = in: app::connect at /app/src/lib.rs:90
       = libraries: app-5d1f, libcomm.so.2
    "#);
}

#[test]
fn an_outcome_survives_json() {
    let outcome = passed(fixture!("out-of-bounds"));
    let json = serde_json::to_string_pretty(&outcome).unwrap();
    assert_eq!(serde_json::from_str::<SanitizerOutcome>(&json).unwrap(), without_offsets(outcome));
    assert_snapshot!(json, @r#"
    {
      "tool": "memcheck",
      "verdict": "findings",
      "ending": {
        "exited": 0
      },
      "findings": [
        {
          "kind": "invalid-access",
          "message": "Invalid __global__ write of size 4 bytes: out of bounds",
          "count": 3,
          "kernel": "fill",
          "location": {
            "file": "/app/my kernels/fill.cu",
            "line": 12
          },
          "thread": [
            232,
            0,
            0
          ],
          "block": [
            3,
            0,
            0
          ],
          "allocation": {
            "address": "0x7f5a2c000000",
            "size": 4000
          },
          "api": null,
          "libraries": [
            "app-5d1f",
            "libcuda.so.1"
          ],
          "accesses": [],
          "details": [
            "Access to 0x7f5a2c000fa0 is out of bounds and is 1 bytes after the nearest allocation at 0x7f5a2c000000 of size 4,000 bytes"
          ],
          "device_stack": [
            {
              "function": "fill",
              "location": {
                "file": "/app/my kernels/fill.cu",
                "line": 12
              },
              "offset": null
            }
          ],
          "host_stack": [
            {
              "function": "cuLaunchKernel",
              "location": null,
              "offset": null
            },
            {
              "function": "app::fill",
              "location": {
                "file": "/app/src/lib.rs",
                "line": 31
              },
              "offset": null
            }
          ]
        }
      ],
      "suppressed": [],
      "unlisted": 0,
      "flaw": null,
      "raw": []
    }
    "#);
}

#[test]
fn threads_at_one_line_are_one_finding() {
    let log: String = (0..449).map(|thread| bad_write(7, thread)).collect();
    let findings = passed(log + &bad_write(8, 5) + &summary(450)).findings;
    let counts: Vec<_> =
        findings.iter().map(|finding| (finding.count, finding.thread.unwrap()[0])).collect();
    assert_eq!(counts, [(449, 0), (1, 5)]);
}

#[test]
fn findings_past_the_limit_are_still_counted() {
    let log: String = (0..600).map(|line| bad_write(line, 0)).collect();
    let outcome = passed(log + &summary(600));
    assert_eq!((outcome.findings.len(), outcome.unlisted, outcome.flaw), (500, 100, None));
}

#[test]
fn a_deep_device_stack_still_names_the_kernel() {
    let calls = "    Device Frame: recurse(int)+0x10\n".repeat(50);
    let log =
        format!("Stack overflow\n    at recurse(int)+0x10\n{calls}    Device Frame: top()+0x8");
    let finding = &passed(prefixed(&log)).findings[0];
    assert_eq!((finding.kind, finding.kernel.as_deref()), (FindingKind::Other, Some("top")));
}

#[test]
fn invalid_utf8_in_a_record_does_not_hide_it() {
    let log =
        b"========= Leaked 8 bytes at 0x10 called \xff\xfe\n========= ERROR SUMMARY: 1 error\n";
    assert_eq!(passed(log).findings[0].kind, FindingKind::Leak);
}
