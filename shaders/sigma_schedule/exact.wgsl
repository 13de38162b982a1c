// f32 arithmetic that rounds each operation once, to nearest even. WGSL promises neither that division
// is exact, nor that fma is fused, nor that a product and a sum stay apart, so this works on the bits.
// Operands and results must be zero or normal.

const SIGN = 0x80000000u;
const ONE = 0x3f800000u;

// A value is significand·2^exponent, with a significand of 24 bits unless it is zero.
fn significand(a: u32) -> u32 { return select((a & 0x7fffffu) | 0x800000u, 0u, (a & ~SIGN) == 0u); }
fn exponent(a: u32) -> i32 { return i32((a >> 23u) & 0xffu) - 150; }

// Rounds digits·2^power. Where digits were dropped, bit 0 must be set, and at least 26 bits be left.
fn rounded(digits: u32, power: i32) -> u32 {
    let zeros = countLeadingZeros(digits | 1u);
    let aligned = digits << zeros;
    let kept = aligned >> 8u;
    let up = u32((aligned & 0xffu) + (kept & 1u) > 0x80u);
    // The leading one of `kept`, and a carry out of it, add to the exponent field.
    return select((u32(power + 157 - i32(zeros)) << 23u) + kept + up, 0u, digits == 0u);
}

// The product of two numbers below 2^24, as its digits from 2^18 up and those below.
fn wide_product(a: u32, b: u32) -> vec2<u32> {
    let middle = (a >> 12u) * (b & 0xfffu) + (a & 0xfffu) * (b >> 12u) + (((a & 0xfffu) * (b & 0xfffu)) >> 12u);
    return vec2((((a >> 12u) * (b >> 12u)) << 6u) + (middle >> 6u), (a * b) & 0x3ffffu);
}

fn multiply(a: u32, b: u32) -> u32 {
    let product = wide_product(significand(a), significand(b));
    return rounded(product.x | u32(product.y != 0u), exponent(a) + exponent(b) + 18) | ((a ^ b) & SIGN);
}

// digits >> places, with bit 0 set if a one was dropped.
fn shift_down(digits: u32, places: u32) -> u32 {
    let kept = digits >> min(places, 31u);
    return kept | u32(kept << min(places, 31u) != digits);
}

// A sum of zero is +0.
fn add(a: u32, b: u32) -> u32 {
    let swap = (b & ~SIGN) > (a & ~SIGN);
    let large = select(a, b, swap);
    let small = select(b, a, swap);
    let high = significand(large) << 6u;
    let low = shift_down(significand(small) << 6u, u32(exponent(large) - exponent(small)));
    let digits = select(high + low, high - low, ((a ^ b) & SIGN) != 0u);
    return rounded(digits, exponent(large) - 6) | select(large & SIGN, 0u, digits == 0u);
}

// b must not be zero.
fn divide(a: u32, b: u32) -> u32 {
    let dividend = significand(a);
    let divisor = significand(b);
    // The device's quotient is off by 2.5 units in the last place at most: under 32 of the 2^-26 counted
    // here. So from 64 lower the remainder is positive and fits a word, though its two terms wrap.
    let guess = max(u32(f32(dividend) / f32(divisor) * 67108864.0), 64u) - 64u;
    let remainder = (dividend << 26u) - guess * divisor;
    let digits = (guess + remainder / divisor) | u32(remainder % divisor != 0u);
    return rounded(digits, exponent(a) - exponent(b) - 26) | ((a ^ b) & SIGN);
}

// 1 − a·b with one rounding, for 0 ≤ a·b ≤ ¾.
fn one_minus_product(a: u32, b: u32) -> u32 {
    let product = wide_product(significand(a), significand(b));
    // In units of 2^-28.
    let places = u32(max(-46 - exponent(a) - exponent(b), 0));
    return rounded(0x10000000u - shift_down(product.x | u32(product.y != 0u), places), -28);
}
