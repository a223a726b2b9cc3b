//! Launches each kernel through its wrapper, and compares the result with its CPU reference.
//!
//! Length zero launches nothing, so it is one of each case's sizes and never a case of its own.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceRepr};
use gpu_smoke::{Case, Check, Result, Tolerance};
use kernels::{
    KernelError,
    axpy::{self, Axpy},
    fused_logp::{self, FusedLogp},
    halo::{self, HaloPack},
    hopper::{self, AddMaxRelu},
};

/// Zero, one, each side of a warp and of a block, and a prime that takes many blocks.
const LENGTHS: [usize; 9] = [0, 1, 31, 32, 33, 255, 256, 257, 10_007];

/// Some dozens of roundings in single precision, since the kernel sums in another order.
const LOGP_TOLERANCE: Tolerance = Tolerance { absolute: 1e-5, relative: 1e-6 };

fn main() {
    gpu_smoke::run!([
        Case::new("axpy", axpy),
        Case::new("fused_logp", fused_logp),
        Case::new("fused_logp_large_logits", fused_logp_large_logits),
        Case::new("halo_pack", halo_pack),
        Case::new("add_max_relu", add_max_relu).group("hopper"),
    ]);
}

fn axpy(check: &Check) -> Result {
    let stream = kernels::open(0)?;
    let kernel = Axpy::load(&stream)?;
    let mut random = Random(1);
    for n in LENGTHS {
        let (x, y) = (random.floats(n), random.floats(n));
        let (gpu_x, mut gpu_y) = (GpuVec::input(&stream, &x)?, GpuVec::output(&stream, &y)?);
        kernel.launch(-1.7, &gpu_x.view(), &mut gpu_y.view_mut())?;
        check.exact(format!("n = {n}"), &gpu_y.read(check)?, &axpy::reference(-1.7, &x, &y)?)?;
    }

    let (x, mut y) = (GpuVec::input(&stream, &[1.0; 3])?, GpuVec::poisoned(&stream, 2)?);
    assert_short("y", kernel.launch(1.0, &x.view(), &mut y.view_mut()));
    Ok(())
}

fn fused_logp(check: &Check) -> Result {
    let stream = kernels::open(0)?;
    let kernel = FusedLogp::load(&stream)?;
    let mut random = Random(2);
    for (rows, vocab) in [(0, 7), (1, 1), (3, 31), (33, 33), (2, 256), (5, 257), (2, 50_257)] {
        let logits: Vec<_> = random.floats(rows * vocab).iter().map(|x| 4.0 * x).collect();
        let tokens = random.indices(rows, vocab);
        let label = format!("rows = {rows}, vocab = {vocab}");
        check_logp(check, &label, &stream, &kernel, &logits, vocab, &tokens)?;
    }

    let (logits, mut logp) = (GpuVec::input(&stream, &[1.0; 4])?, GpuVec::poisoned(&stream, 1)?);
    let mut launch =
        |vocab, tokens| kernel.launch(&logits.view(), vocab, tokens, &mut logp.view_mut());
    assert_short("logits", launch(5, &[0]));
    assert_short("logp", launch(2, &[0, 0]));
    assert_eq!(launch(4, &[4]), Err(KernelError::Index { position: 0, index: 4, limit: 4 }));
    Ok(())
}

/// Rows on which a softmax that does not subtract the true peak overflows or vanishes.
fn fused_logp_large_logits(check: &Check) -> Result {
    const VOCAB: usize = 1_001;
    let stream = kernels::open(0)?;
    let kernel = FusedLogp::load(&stream)?;
    let mut random = Random(3);
    let mut row = |label, change: fn(usize, f32) -> f32| {
        let noise = random.floats(VOCAB).into_iter().enumerate();
        let logits: Vec<_> = noise.map(|(index, x)| change(index, x)).collect();
        check_logp(check, label, &stream, &kernel, &logits, VOCAB, &[500])
    };
    row("all large", |_, x| x + 1e4)?;
    row("all very negative", |_, x| x - 1e4)?;
    row("far apart", |_, x| x * 1e30)?;
    row("a peak at the end", |index, x| if index == VOCAB - 1 { 500.0 } else { x })?;
    row("mostly masked", |index, x| if index % 100 == 0 { x } else { f32::NEG_INFINITY })
}

fn check_logp(
    check: &Check,
    label: &str,
    stream: &Arc<CudaStream>,
    kernel: &FusedLogp,
    logits: &[f32],
    vocab: usize,
    tokens: &[u32],
) -> Result {
    let gpu_logits = GpuVec::input(stream, logits)?;
    let mut logp = GpuVec::poisoned(stream, tokens.len())?;
    kernel.launch(&gpu_logits.view(), vocab, tokens, &mut logp.view_mut())?;
    let expected = fused_logp::reference(logits, vocab, tokens)?;
    Ok(check.close(label, &logp.read(check)?, &expected, LOGP_TOLERANCE)?)
}

fn halo_pack(check: &Check) -> Result {
    const HEIGHT: usize = 19;
    let stream = kernels::open(0)?;
    let kernel = HaloPack::load(&stream)?;
    let mut random = Random(4);
    for (count, width) in [(0, 5), (1, 1), (2, 128), (3, 257), (41, 33), (300, 1)] {
        let (field, rows) = (random.floats(HEIGHT * width), random.indices(count, HEIGHT));
        let gpu_field = GpuVec::input(&stream, &field)?;
        let mut send = GpuVec::poisoned(&stream, count * width)?;
        kernel.launch(&gpu_field.view(), width, &rows, &mut send.view_mut())?;
        let expected = halo::reference(&field, width, &rows)?;
        check.exact(format!("rows = {count}, width = {width}"), &send.read(check)?, &expected)?;
    }

    let (field, mut send) = (GpuVec::input(&stream, &[1.0; 4])?, GpuVec::poisoned(&stream, 2)?);
    let mut launch = |rows| kernel.launch(&field.view(), 2, rows, &mut send.view_mut());
    assert_short("send", launch(&[0, 1]));
    assert_eq!(launch(&[2]), Err(KernelError::Index { position: 0, index: 2, limit: 2 }));
    Ok(())
}

fn add_max_relu(check: &Check) -> Result {
    let stream = kernels::open(0)?;
    let kernel = AddMaxRelu::load(&stream)?;
    let mut random = Random(5);
    for n in LENGTHS {
        let (a, b, c) = (random.integers(n), random.integers(n), random.integers(n));
        let upload = |values| GpuVec::input(&stream, values);
        let (gpu_a, gpu_b, gpu_c) = (upload(&a)?, upload(&b)?, upload(&c)?);
        let mut out = GpuVec::poisoned(&stream, n)?;
        kernel.launch(&gpu_a.view(), &gpu_b.view(), &gpu_c.view(), &mut out.view_mut())?;
        check.exact(format!("n = {n}"), &out.read(check)?, &hopper::reference(&a, &b, &c)?)?;
    }

    let (a, mut out) = (GpuVec::input(&stream, &[1; 3])?, GpuVec::poisoned(&stream, 2)?);
    assert_short("out", kernel.launch(&a.view(), &a.view(), &a.view(), &mut out.view_mut()));
    Ok(())
}

#[track_caller]
fn assert_short(name: &str, launched: kernels::Result<()>) {
    let refused = matches!(launched, Err(KernelError::Length { buffer, .. }) if buffer == name);
    assert!(refused, "a short `{name}` gave {launched:?}");
}

trait Element: DeviceRepr + Copy + PartialEq + std::fmt::Debug {
    /// A value that no kernel here gives for these inputs.
    const POISON: Self;
}

impl Element for f32 {
    // Not huge, or a stray addition to it would be rounded away.
    const POISON: Self = 77.7;
}

impl Element for i32 {
    const POISON: Self = -7;
}

/// Values on the GPU, followed by a margin of poison that the kernel is not told of.
struct GpuVec<T> {
    memory: CudaSlice<T>,
    len: usize,
}

impl<T: Element> GpuVec<T> {
    /// Has no margin, which would hide a read past the end from compute-sanitizer. An empty one
    /// is the exception, since the driver may refuse to allocate nothing.
    fn input(stream: &Arc<CudaStream>, values: &[T]) -> Result<Self> {
        Self::with_margin(stream, values, usize::from(values.is_empty()))
    }

    /// Has room for the stray writes of a whole block.
    fn output(stream: &Arc<CudaStream>, values: &[T]) -> Result<Self> {
        Self::with_margin(stream, values, 256)
    }

    fn poisoned(stream: &Arc<CudaStream>, len: usize) -> Result<Self> {
        Self::output(stream, &vec![T::POISON; len])
    }

    fn with_margin(stream: &Arc<CudaStream>, values: &[T], margin: usize) -> Result<Self> {
        let memory = stream.clone_htod(&[values, &vec![T::POISON; margin]].concat())?;
        Ok(Self { memory, len: values.len() })
    }

    fn view(&self) -> CudaView<'_, T> {
        self.memory.slice(..self.len)
    }

    fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.memory.slice_mut(..self.len)
    }

    /// Gives the values, once it has checked that the margin is untouched.
    fn read(&self, check: &Check) -> Result<Vec<T>> {
        let mut values = self.memory.stream().clone_dtoh(&self.memory)?;
        let margin = values.split_off(self.len);
        let label = format!("the margin past length {}", self.len);
        check.exact(label, &margin, &vec![T::POISON; margin.len()])?;
        Ok(values)
    }
}

/// A linear congruential generator, so that a failure repeats on every machine.
struct Random(u64);

impl Random {
    /// The top 24 bits, since the low ones have short periods.
    fn bits(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 40) as u32
    }

    /// Odd, so never zero, and within 2^23 of it.
    fn integers(&mut self, len: usize) -> Vec<i32> {
        (0..len).map(|_| (self.bits() as i32 - (1 << 23)) | 1).collect()
    }

    /// Between -1 and 1, and never zero.
    fn floats(&mut self, len: usize) -> Vec<f32> {
        self.integers(len).into_iter().map(|x| x as f32 / (1 << 23) as f32).collect()
    }

    /// Below `limit`. They start with the two ends, where an error of one shows.
    fn indices(&mut self, len: usize, limit: usize) -> Vec<u32> {
        let limit = limit as u32;
        let others = std::iter::repeat_with(|| self.bits() % limit);
        [limit - 1, 0].into_iter().chain(others).take(len).collect()
    }
}
