//! Compares a kernel's values with the expected ones, and keeps count.

use std::{
    fmt::{self, Debug, Display},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use gpu_core::smoke_protocol::HarnessOutcome;

/// Compares values for one case. The harness passes it in.
///
/// Each comparison starts with a label for its failure message, such as the size under test.
/// One that fails makes the case fail, even if the case drops the error.
#[derive(Debug)]
pub struct Check {
    comparisons: AtomicU64,
    values: AtomicU64,
    first_mismatch: OnceLock<Mismatch>,
}

impl Check {
    pub(crate) fn new() -> Self {
        Self { comparisons: 0.into(), values: 0.into(), first_mismatch: OnceLock::new() }
    }

    /// Requires equal lengths, and `==` at each index. So NaN never passes, and -0.0 matches 0.0.
    pub fn exact<T: PartialEq + Debug>(
        &self,
        label: impl Display,
        actual: &[T],
        expected: &[T],
    ) -> Result<(), Mismatch> {
        self.record(label, compare(actual, expected, T::eq))
    }

    /// Requires equal lengths, and each value within `tolerance` of the expected one.
    ///
    /// NaN never passes, on either side. An infinity matches only itself.
    ///
    /// ```
    /// use gpu_smoke::{Check, Result, Tolerance};
    ///
    /// fn softmax(check: &Check) -> Result {
    ///     let tolerance = Tolerance { absolute: 1e-6, relative: 1e-5 };
    ///     check.close("two equal logits", &softmax_on_gpu(&[3.0, 3.0])?, &[0.5, 0.5], tolerance)?;
    ///     Ok(())
    /// }
    /// # fn softmax_on_gpu(_: &[f32]) -> Result<Vec<f32>> { Err("no GPU".into()) }
    /// ```
    pub fn close<T: Copy + Into<f64> + Debug>(
        &self,
        label: impl Display,
        actual: &[T],
        expected: &[T],
        tolerance: Tolerance,
    ) -> Result<(), Mismatch> {
        let compared = tolerance.validate().and_then(|()| {
            compare(actual, expected, |&a, &b| tolerance.admits(a.into(), b.into()))
                .map_err(|problem| format!("{problem}, with {tolerance:?}"))
        });
        self.record(label, compared)
    }

    fn record(&self, label: impl Display, compared: Result<u64, String>) -> Result<(), Mismatch> {
        let values = compared.map_err(|problem| {
            let mismatch = Mismatch(format!("{label}: {problem}"));
            self.first_mismatch.get_or_init(|| mismatch.clone());
            mismatch
        })?;
        self.comparisons.fetch_add(1, Relaxed);
        self.values.fetch_add(values, Relaxed);
        Ok(())
    }

    /// The outcome of the case, going by its comparisons alone.
    pub(crate) fn finish(self) -> HarnessOutcome {
        if let Some(Mismatch(message)) = self.first_mismatch.into_inner() {
            return HarnessOutcome::Failed { message, cuda_error: None };
        }
        let (comparisons, values) = (self.comparisons.into_inner(), self.values.into_inner());
        HarnessOutcome::Passed { comparisons, values }
    }
}

/// Gives the number of values, if all match.
fn compare<T: Debug>(
    actual: &[T],
    expected: &[T],
    matches: impl Fn(&T, &T) -> bool,
) -> Result<u64, String> {
    let len = expected.len();
    if actual.len() != len {
        return Err(format!("the length is {}, expected {len}", actual.len()));
    }
    let mut wrong = (0..len).filter(|&index| !matches(&actual[index], &expected[index]));
    let Some(first) = wrong.next() else { return Ok(len as u64) };
    Err(format!(
        "index {first} is {:?}, expected {:?} ({} of {len} wrong)",
        actual[first],
        expected[first],
        1 + wrong.count()
    ))
}

/// How far a value may be from the expected one: `absolute + relative * expected.abs()`.
///
/// A comparison fails if either part is negative, infinite or NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tolerance {
    /// The distance that is allowed at any size. Values near zero need it.
    pub absolute: f64,
    /// The further distance that is allowed, as a share of the expected value.
    pub relative: f64,
}

impl Tolerance {
    fn validate(self) -> Result<(), String> {
        if [self.absolute, self.relative].iter().all(|part| (0.0..f64::INFINITY).contains(part)) {
            return Ok(());
        }
        Err(format!("both parts of {self:?} must be finite and not negative"))
    }

    fn admits(self, actual: f64, expected: f64) -> bool {
        let distance = (actual - expected).abs();
        let allowed = self.absolute + self.relative * expected.abs();
        actual == expected || (distance.is_finite() && distance <= allowed)
    }
}

/// A comparison that failed. Its message names the first wrong index and both values there.
#[derive(Debug, Clone)]
pub struct Mismatch(String);

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOSE: Tolerance = Tolerance { absolute: 0.5, relative: 0.25 };

    fn is_close(actual: f32, expected: f32) -> bool {
        Check::new().close("x", &[actual], &[expected], LOOSE).is_ok()
    }

    #[test]
    fn a_mismatch_names_the_first_wrong_index() {
        let mismatch = Check::new().exact("y", &[1, 9, 3, 9], &[1, 2, 3, 4]).unwrap_err();
        assert_eq!(mismatch.to_string(), "y: index 1 is 9, expected 2 (2 of 4 wrong)");
    }

    #[test]
    fn different_lengths_fail_though_one_starts_the_other() {
        let mismatch = Check::new().exact("y", &[1], &[1, 2]).unwrap_err();
        assert_eq!(mismatch.to_string(), "y: the length is 1, expected 2");
        assert!(Check::new().close("y", &[1.0], &[], LOOSE).is_err());
    }

    #[test]
    fn nan_never_passes() {
        assert!(Check::new().exact("x", &[f32::NAN], &[f32::NAN]).is_err());
        assert!(!is_close(f32::NAN, f32::NAN));
        assert!(!is_close(f32::NAN, 1.0));
        assert!(!is_close(1.0, f32::NAN));
    }

    #[test]
    fn an_infinity_matches_only_itself() {
        assert!(is_close(f32::NEG_INFINITY, f32::NEG_INFINITY));
        assert!(!is_close(f32::INFINITY, f32::NEG_INFINITY));
        assert!(!is_close(f32::MAX, f32::INFINITY));
        assert!(!is_close(f32::INFINITY, f32::MAX));
    }

    #[test]
    fn the_tolerance_grows_with_the_expected_value_and_includes_its_end() {
        assert!(is_close(0.5, 0.0) && !is_close(0.6, 0.0));
        assert!(is_close(-10.5, -8.0) && !is_close(-10.6, -8.0));
    }

    #[test]
    fn a_meaningless_tolerance_fails_even_equal_values() {
        for part in [f64::INFINITY, f64::NAN, -1.0] {
            for bad in
                [Tolerance { absolute: part, ..LOOSE }, Tolerance { relative: part, ..LOOSE }]
            {
                assert!(Check::new().close("x", &[1.0], &[1.0], bad).is_err(), "{bad:?}");
            }
        }
    }

    #[test]
    fn comparisons_and_values_are_counted_apart() {
        let check = Check::new();
        check.exact::<u8>("empty", &[], &[]).unwrap();
        check.exact("a", &[1, 2, 3], &[1, 2, 3]).unwrap();
        check.close("b", &[1.0, 2.0], &[1.1, 2.1], LOOSE).unwrap();
        assert_eq!(check.finish(), HarnessOutcome::Passed { comparisons: 3, values: 5 });
    }
}
