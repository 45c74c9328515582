//! Functions that hardware only approximates, written so that they vectorise.

/// Two to the power `x`, almost always correctly rounded.
#[inline(always)]
pub(crate) fn exp2(x: f32) -> f32 {
    const INTEGER_IN_LOW_BITS: f64 = (3u64 << 51) as f64;
    let x = f64::from(x).clamp(-200.0, 200.0);
    let shifted = x + INTEGER_IN_LOW_BITS;
    let r = (x - (shifted - INTEGER_IN_LOW_BITS)) * std::f64::consts::LN_2;
    let inverse_factorials = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = inverse_factorials.iter().fold(1.0 / 40320.0, |sum, term| sum * r + term);
    (series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)) as f32
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp2_is_within_one_step_of_the_exact_value() {
        for x in (-16_000..13_000).map(|hundredths| hundredths as f32 / 100.0).chain([f32::INFINITY, f32::NEG_INFINITY])
        {
            let exact = f64::from(x).exp2() as f32;
            assert!(super::exp2(x).to_bits().abs_diff(exact.to_bits()) <= 1, "{x}");
        }
        assert!(super::exp2(f32::NAN).is_nan());
    }
}
