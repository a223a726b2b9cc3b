//! Random structs get the layout in Rust that nvcc gives them, for kernels and for host functions.

use gpu_core::join;
use proptest::{
    collection::vec, option, prelude::*, sample::select, strategy::ValueTree,
    test_runner::TestRunner,
};

use crate::{launchers::cudarc, support::Project};

const STRUCTS: usize = 120;

const SCALARS: [&str; 22] = [
    "bool",
    "char",
    "unsigned char",
    "short",
    "int",
    "unsigned",
    "long long",
    "size_t",
    "float",
    "double",
    "const float*",
    "Mode",
    "Wide",
    "half",
    "half2",
    "char3",
    "short2",
    "uchar4",
    "float2",
    "float3",
    "int4",
    "double2",
];

#[derive(Debug, Clone)]
struct Member {
    /// Of a scalar, or past those of an earlier struct.
    kind: usize,
    lengths: Vec<u32>,
    align: Option<u32>,
}

#[derive(Debug, Clone)]
struct Struct {
    members: Vec<Member>,
    align: Option<u32>,
    pack: Option<u32>,
    is_by_value: bool,
}

/// The seed is fixed.
fn random_structs() -> Vec<Struct> {
    let align = |share| option::weighted(share, select(vec![16, 32]));
    let member = (0..SCALARS.len() + 6, vec(1..4_u32, 0..5), align(0.1));
    let member = member.prop_map(|(kind, lengths, align)| Member {
        kind,
        lengths: lengths.into_iter().skip(2).collect(),
        align,
    });
    let one = (
        vec(member, 1..6),
        align(0.25),
        option::weighted(0.15, select(vec![1, 2, 4])),
        any::<bool>(),
    );
    let one = one.prop_map(|(members, align, pack, is_by_value)| Struct {
        members,
        align,
        pack,
        is_by_value,
    });
    vec(one, STRUCTS).new_tree(&mut TestRunner::deterministic()).unwrap().current()
}

/// Struct `index` may hold those from the last multiple of four on, which keeps it small.
fn definition(index: usize, Struct { members, align, pack, .. }: &Struct) -> String {
    let aligned = |align: &Option<u32>| join(align.map(|bytes| format!("__align__({bytes}) ")), "");
    let members = members.iter().enumerate().map(|(position, Member { kind, lengths, align })| {
        let (kind, lengths) = match SCALARS.get(*kind) {
            Some(scalar) => ((*scalar).to_owned(), &lengths[..]),
            None if index.is_multiple_of(4) => ("char".to_owned(), &lengths[..]),
            None => {
                (format!("S{}", index - 1 - kind % (index % 4)), &lengths[..lengths.len().min(1)])
            }
        };
        let (lengths, align) =
            (join(lengths.iter().map(|it| format!("[{it}]")), ""), aligned(align));
        format!("{kind} m{position}{lengths} {align};")
    });
    let (pack, align, members) = (join(pack, ""), aligned(align), join(members, " "));
    format!("#pragma pack({pack})\nstruct {align}S{index} {{ {members} }};\n#pragma pack()\n")
}

fn kernel((index, written): (usize, &Struct)) -> String {
    let (parameter, body) =
        if written.is_by_value { ("s", "") } else { ("*s", "*out = &s[1].m0;") };
    format!(
        "extern \"C\" __global__ void k{index}(S{index} {parameter}, void** out) {{ {body} }}\n"
    )
}

/// The assertions of a section of the launchers, in C++.
fn assertions(section: &str) -> Vec<String> {
    let text = section
        .replace("size_of::<", "sizeof(")
        .replace("align_of::<", "alignof(")
        .replace(">()", ")");
    let text = text.replace("std::mem::offset_of!", "offsetof");
    let lines = text.lines().filter_map(|line| line.strip_prefix("    const _: () = assert!("));
    let claims = lines.flat_map(|line| line.trim_end_matches(");").split(" && "));
    claims
        .filter(|claim| claim.contains("(S"))
        .map(|claim| format!("static_assert({claim});\n"))
        .collect()
}

#[test]
#[ignore = "needs a toolkit"]
fn generated_layouts_equal_nvccs() {
    let (project, structs) = (Project::new(), random_structs());
    let definitions = join(structs.iter().enumerate().map(|(index, it)| definition(index, it)), "");
    let header = "#include <cuda_runtime.h>\n#include <cuda_fp16.h>\n#include <stddef.h>\nenum Mode { A, B };\nenum Wide { C = 1LL << 40 };\n";
    project.write("include/types.h", format!("{header}{definitions}"));
    let kernels =
        "#include \"types.h\"\n".to_owned() + &join(structs.iter().enumerate().map(kernel), "");
    let functions =
        (0..STRUCTS).map(|index| format!("extern \"C\" void f{index}(S{index}*) {{}}\n"));
    let functions = "#include \"types.h\"\n".to_owned() + &join(functions, "");
    project.write("src/store.cu", &kernels).write("src/host.cpp", &functions);
    project.config("sources = 'src'\nlaunchers = 'src/launchers.rs'");
    project.other_tables(&format!("[dependencies]\n{}", cudarc()));
    project.write("src/main.rs", "mod launchers;\nfn main() {}").gpu("build").ok();
    project.gpu("build --locked --toolkit 13.1 --arch 100").ok();

    // rustc has accepted each assertion, so they state the Rust layout. Now the compilers have to.
    let text = project.read("src/launchers.rs");
    let (for_kernels, for_host) = text.split_once("pub mod host {").unwrap();
    let (for_kernels, mut for_host) = (assertions(for_kernels), assertions(for_host));
    for (index, written) in structs.iter().enumerate() {
        let is_near_packing = structs[index - index % 4..=index].iter().any(|it| it.pack.is_some());
        let last_field = format!("offsetof(S{index}, m{})", written.members.len() - 1);
        let wanted = if is_near_packing { format!("sizeof(S{index})") } else { last_field };
        for claims in [&for_kernels, &for_host] {
            assert!(
                claims.concat().contains(&wanted),
                "no {wanted} for {}",
                definition(index, written)
            );
        }
        // DWARF shows packing only where it moves a field.
        for_host.retain(|claim| !is_near_packing || !claim.contains(&format!("alignof(S{index})")));
    }
    project.write("src/store.cu", kernels + &for_kernels.concat());
    project.write("src/host.cpp", functions + &for_host.concat()).gpu("build --locked").ok();
}
