//! Shaders for adapters that we don't have: each translates for its graphics APIs, and keeps to its limits.

use std::collections::{BTreeSet, HashSet};

use naga::back::hlsl::ShaderModel;
use naga::back::{msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::hlsl;
use crate::backend::gpu::AdapterKind;
use crate::backend::gpu::features::{Features, Fragments};
use crate::backend::gpu::lower::{adapted, lower};
use crate::backend::gpu::receipts::receipt_shader;
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::shortlist;
use crate::backend::gpu::tiles::PieceLimit;
use crate::backend::gpu::timer::stream_shader;
use crate::backend::tests::attention::sharing_program;
use crate::backend::tests::harness::{ROWS, RandomModel};
use crate::backend::tests::mixers::{latent_program, scan_program};
use crate::backend::tests::samples::codec_program;
use crate::backend::tests::sources::{cross_programs, surround_program};
use crate::backend::tests::steps::decoder;
use crate::ir::*;
use crate::options::Kv;
use crate::quant::{Format, Layout};

const WHOLE: PieceLimit = PieceLimit { bytes: 1 << 30, weights: usize::MAX };

const WEBGPU: Features = Features {
    neighbours: 1,
    int8: false,
    halves: false,
    fragments: None,
    tiled: true,
    hides_loop_counts: true,
    threads: 256,
    workgroup_bytes: 16 << 10,
    kind: AdapterKind::Discrete,
    cores: 100,
};

/// Direct3D 12's with FXC, which has no subgroups.
const DIRECT3D: Features = Features { threads: 1024, workgroup_bytes: 32 << 10, ..WEBGPU };

/// Like a phone's, Direct3D's with each compiler, NVIDIA's, two that choose their subgroups' size, and Apple's.
fn adapters() -> [Features; 8] {
    let with = |side, [neighbours, largest_subgroup]: [usize; 2], kilobytes: usize, is_metal: bool| Features {
        neighbours,
        int8: !is_metal,
        fragments: Some(Fragments { side, largest_subgroup, is_metal }),
        hides_loop_counts: false,
        threads: 1024,
        workgroup_bytes: kilobytes << 10,
        ..WEBGPU
    };
    let with_int8 = |device| Features { neighbours: 4, int8: true, halves: true, ..device };
    [
        WEBGPU,
        with_int8(WEBGPU),
        DIRECT3D,
        with_int8(DIRECT3D),
        with(16, [32, 32], 48, false),
        with(16, [32, 64], 32, false),
        with(8, [8, 32], 16, false),
        with(8, [32, 32], 32, true),
    ]
}

fn product(graph: &mut Graph, matrix: Matrix) {
    let table = graph.add(Matrix::new(1, matrix.cols, matrix.format));
    let matrix = graph.add(matrix);
    let mut program = ProgramBuilder::new(graph);
    let input = program.embed(table, 1.0);
    let products = program.linear(input, None, Projection { matrix, bias: None }, Epilogue::Store);
    let result = program.pool(products);
    let program = program.finish("product", &[result], 1);
    graph.programs[program.index()].logits = Some(result);
}

/// With all that attention can have, and the ops that a decoder lacks.
fn encoder(kv: Kv, head_dim: usize) -> Graph {
    let mut model = RandomModel::new(0, kv, false);
    let cache = Cache { kv_heads: 8, head_dim, store: Store::Full };
    let attention = Attention {
        head_norm: Some(model.norm(2 * head_dim, false)),
        gate: Some(OutputGate::EachElement),
        norms_values: true,
        sinks: Some(model.vector(32)),
        query_growth: Some(QueryGrowth { rate: 0.1, period: 16 }),
        bias: Some(ScoreBias::Table { entries: model.vector(32 * 3), reach: 1 }),
        causal: false,
        ..Attention::new(model.graph.add(cache), 32, 1.0)
    };
    let width = attention.input_width(cache);
    let table = model.table(1, width, Format::F32);
    let norm = model.norm(width, true);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let rows = program.embed(table, 1.0);
    program.add_positions(rows, table, 0);
    let normed = program.norm(rows, norm);
    let qkv = program.reorder(normed, &Vec::from_iter(0..width as u32));
    let attended = program.attention(qkv, attention);
    let result = program.pool(attended);
    program.finish("encoder", &[result], 1);
    model.graph
}

/// Between them they have every format, cache, op and size of tile.
fn graphs() -> Vec<Graph> {
    let mut products = Graph::new(ROWS, Kv::F16, false);
    for format in [Format::F32, Format::F16, Format::Bf16].into_iter().chain(Layout::all().map(Format::Blocks)) {
        product(&mut products, Matrix::new(40, 256, format));
    }
    for (rows, cols) in [(896, 4864), (4096, 14336), (128_256, 4096)] {
        product(&mut products, Matrix::new(rows, cols, Format::Q8_0));
    }
    product(&mut products, Matrix::new(4096, 1024, Format::Bf16));
    let mut model = RandomModel::new(0, Kv::F16, false);
    decoder(&mut model, Format::Q8_0);
    scan_program(&mut model, [2, 1, 64, 256]);
    codec_program(&mut model, Format::F16, [4, 32, 7, 3]);
    surround_program(&mut model, [2, 2, 80]);
    cross_programs(&mut model, 6, 64);
    let latents = [Kv::F32, Kv::Q4].map(|kv| {
        let mut model = RandomModel::new(0, kv, false);
        latent_program(&mut model, [16, 576, 32]);
        model.graph
    });
    let encoders = [(Kv::F16, 64), (Kv::F16, 256), (Kv::F32, 2), (Kv::Q8, 128), (Kv::Q4, 256), (Kv::F16, 512)];
    let shared = [(Kv::F16, 512), (Kv::Q8, 512)].map(|(kv, head_dim)| {
        let mut model = RandomModel::new(0, kv, false);
        let cache = model.graph.add(Cache { kv_heads: 1, head_dim, store: Store::Full });
        sharing_program(&mut model, Attention::new(cache, 16, 1.0), Rows::Outputs);
        model.graph
    });
    [products, model.graph]
        .into_iter()
        .chain(latents)
        .chain(shared)
        .chain(encoders.map(|(kv, dim)| encoder(kv, dim)))
        .collect()
}

fn shaders(graph: &Graph, device: Features) -> Vec<Shader> {
    let mut dispatches = Vec::from_iter(graph.programs.iter().filter_map(|program| shortlist::lower(graph, program)));
    for (program, &op) in graph.placed_ops() {
        dispatches.extend(lower(graph, program, device, WHOLE, op).unwrap());
        if let Op::Linear {
            linear: linear @ Linear { epilogue: Epilogue::Gate(_), experts: None, .. },
            input,
            output,
        } = op
        {
            let op = adapted::Op { graph, device, linear, input, output };
            let matrix = linear.projection.matrix;
            let change = LowRank::new(graph, matrix, &vec![0.0; graph[matrix].cols], &vec![0.0; graph[matrix].rows]);
            dispatches.extend(op.bare_product(WHOLE));
            dispatches.push(op.activation());
            dispatches.extend(op.additions(&change, WHOLE).into_iter().map(|each| each.1));
        }
    }
    dispatches.into_iter().map(|dispatch| dispatch.shader).collect()
}

/// naga writes these out for Metal, whose compiler would refuse them: arithmetic on fragments, and their loads from vectors.
fn assert_metal_takes_fragments(module: &naga::Module, info: &naga::valid::ModuleInfo) {
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    for (function, info) in functions.chain([(&module.entry_points[0].function, info.get_entry_point(0))]) {
        let type_of = |expression: naga::Handle<naga::Expression>| info[expression].ty.inner_with(&module.types);
        for (handle, expression) in function.expressions.iter() {
            match expression {
                naga::Expression::Binary { .. } => {
                    assert!(!matches!(type_of(handle), naga::TypeInner::CooperativeMatrix { .. }));
                }
                naga::Expression::CooperativeLoad { data, .. } => {
                    let element = type_of(data.pointer).pointer_base_type().unwrap();
                    assert!(matches!(element.inner_with(&module.types), naga::TypeInner::Scalar(_)));
                }
                _ => {}
            }
        }
    }
}

fn translate(shader: &Shader, device: Features) {
    let source = shader.source();
    let module =
        naga::front::wgsl::parse_str(&source).unwrap_or_else(|cause| panic!("{}", cause.emit_to_string(&source)));
    let mut allowed = Capabilities::empty();
    allowed.set(Capabilities::SUBGROUP, device.neighbours > 1);
    allowed.set(Capabilities::SHADER_FLOAT16, device.halves || device.fragments.is_some());
    allowed.set(Capabilities::COOPERATIVE_MATRIX, device.fragments.is_some());
    let info = Validator::new(ValidationFlags::all(), allowed).validate(&module);
    let info = info.unwrap_or_else(|cause| panic!("{}", cause.emit_to_string(&source)));

    let in_workgroup = module.global_variables.iter().filter(|(handle, global)| {
        global.space == naga::AddressSpace::WorkGroup && !info.get_entry_point(0)[*handle].is_empty()
    });
    let sizes: Vec<_> =
        in_workgroup.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()) as usize).collect();
    let (bytes, threads): (usize, u32) = (sizes.iter().sum(), module.entry_points[0].workgroup_size.iter().product());
    assert!(
        bytes <= device.workgroup_bytes && threads as usize <= device.threads,
        "{}: {bytes}, {threads}",
        shader.name
    );

    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None).unwrap();
    let to_metal = || {
        let options = msl::Options { lang_version: (2, 3), ..Default::default() };
        msl::write_string(&module, &info, &options, &Default::default()).unwrap().0
    };
    if source.contains("enable wgpu_cooperative_matrix") {
        // A variable of an odd size would misalign the others, and give wrong results.
        assert!(sizes.into_iter().all(|size| size.is_multiple_of(16)), "{}", shader.name);
        if device.fragments.is_some_and(|fragments| fragments.is_metal) {
            assert_metal_takes_fragments(&module, &info);
            to_metal();
        }
        return;
    }
    to_metal();
    // The oldest and the newest that DXC writes, and the first in which a dot product of bytes is one instruction.
    let oldest = if source.contains("enable f16") { ShaderModel::V6_2 } else { ShaderModel::V6_0 };
    for shader_model in [oldest, ShaderModel::V6_4, ShaderModel::V6_9] {
        hlsl::translate(shader.name, &module, &info, shader_model);
    }
    if device.neighbours == 1 {
        let refused = hlsl::stores_that_fxc_refuses(&source, &module, &info);
        assert!(refused.is_empty(), "{} has stores that shaders/README.md rules out: {refused:#?}", shader.name);
        hlsl::translate(shader.name, &module, &info, ShaderModel::V5_1);
    }
}

#[test]
fn every_shader_translates_and_keeps_to_its_adapters_limits() {
    let graphs = graphs();
    let mut seen = HashSet::new();
    for device in adapters() {
        let new = graphs.iter().flat_map(|graph| shaders(graph, device)).chain([stream_shader(), receipt_shader()]);
        // A shader that an earlier adapter had may still be too large for this one.
        new.filter(|shader| seen.insert((shader.clone(), device.workgroup_bytes)))
            .for_each(|shader| translate(&shader, device));
    }

    let used: BTreeSet<String> =
        seen.iter().flat_map(|(shader, _)| shader.files.iter().map(|file| file.name.into())).collect();
    let files = ["", "lib/"].into_iter().flat_map(|folder| {
        let entries = std::fs::read_dir(format!("{}/shaders/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        entries.filter_map(move |entry| {
            Some(format!("{folder}{}", entry.unwrap().file_name().to_str()?.strip_suffix(".wgsl")?))
        })
    });
    assert_eq!(used, files.collect());
}
