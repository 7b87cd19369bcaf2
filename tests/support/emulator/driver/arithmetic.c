/* The PTX operations that are too long to write out at each use. */
#include <float.h>
#include <math.h>
#include <xmmintrin.h>

#include "kernel.h"

/* ---- Floats ---- */

/* `Rounding` has the order of the MXCSR field. */
void emu_round(Rounding mode) { _MM_SET_ROUNDING_MODE(mode << 13); }

/* A 16-bit float is known by the width of its fraction: 10 for f16, and 7 for bf16. */
static int bias_of(int fraction_bits) { return (1 << (14 - fraction_bits)) - 1; }
static u16 infinity_of(int fraction_bits) { return 0x7FFF >> fraction_bits << fraction_bits; }

f64 emu_widen(u16 bits, int fraction_bits) {
    int magnitude = bits & 0x7FFF, infinity = infinity_of(fraction_bits);
    int exponent = magnitude >> fraction_bits ? magnitude >> fraction_bits : 1;
    int significand = magnitude - ((exponent - 1) << fraction_bits);
    f64 x = ldexp(significand, exponent - bias_of(fraction_bits) - fraction_bits);
    if (magnitude >= infinity) x = magnitude == infinity ? INFINITY : NAN;
    return bits & 0x8000 ? -x : x;
}

/* Rounds once, in the current mode. A long double holds any f64 or 64-bit integer exactly. */
u16 emu_narrow(long double x, int fraction_bits) {
    u16 sign = signbit(x) ? 0x8000 : 0, infinity = infinity_of(fraction_bits);
    if (isnan(x)) return 0x7FFF;
    if (isinf(x)) return sign | infinity;
    if (x == 0) return sign;

    Rounding mode = _MM_GET_ROUNDING_MODE() >> 13;
    int lowest = 1 - bias_of(fraction_bits), exponent = ilogbl(x);
    if (exponent < lowest) exponent = lowest;
    long double scaled = scalbnl(fabsl(x), fraction_bits - exponent);
    long double whole = mode == ROUND_RN ? rintl(scaled) : truncl(scaled);
    int away = mode == (sign ? ROUND_RM : ROUND_RP);
    /* A significand that rounds up to the next power of two carries into the exponent. */
    s64 magnitude = ((s64)(exponent - lowest) << fraction_bits) + (s64)whole;
    if (away && whole != scaled) magnitude++;
    if (magnitude >= infinity) magnitude = mode == ROUND_RN || away ? infinity : infinity - 1;
    return sign | magnitude;
}

f32 emu_flush_f32(f32 x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }
f64 emu_flush_f64(f64 x) { return fabs(x) < DBL_MIN ? copysign(0, x) : x; }
f64 emu_saturate(f64 x) { return x > 1 ? 1 : x > 0 ? x : 0; }

f64 emu_upper_word(f64 x) {
    Register r = {.f64 = x};
    r.u64 &= 0xFFFFFFFF00000000;
    return r.f64;
}

f64 emu_min(f64 a, f64 b, int keep_nan) {
    if (isnan(a) || isnan(b)) return keep_nan ? NAN : isnan(a) ? b : a;
    return a < b || (a == b && signbit(a)) ? a : b;
}

f64 emu_max(f64 a, f64 b, int keep_nan) {
    if (isnan(a) || isnan(b)) return keep_nan ? NAN : isnan(a) ? b : a;
    return a > b || (a == b && signbit(b)) ? a : b;
}

u64 emu_to_integer(f64 whole, int bits, int is_signed, u64 for_nan) {
    if (isnan(whole)) return for_nan;
    if (fabs(whole) < 0x1p63) return emu_clamp((s64)whole, bits, is_signed);
    return emu_clamp((s128)fmax(-0x1p65, fmin(whole, 0x1p65)), bits, is_signed);
}

/* ---- Integers ---- */

s128 emu_clamp(s128 x, int bits, int is_signed) {
    s128 highest = ((s128)1 << (bits - is_signed)) - 1, lowest = is_signed ? -highest - 1 : 0;
    return x < lowest ? lowest : x > highest ? highest : x;
}

static u64 low_ones(u32 count) { return count >= 64 ? ~0UL : (1UL << count) - 1; }

/* A signed `a` arrives sign-extended, here and in emu_bfind. */
u64 emu_bfe(u64 a, u32 start, u32 length, int bits, int is_signed) {
    start &= 0xFF;
    length &= 0xFF;
    if (length == 0) return 0;
    if (start >= (u32)bits) return is_signed ? (s64)a >> 63 : 0;
    if (length > bits - start) length = bits - start;
    u64 field = a >> start & low_ones(length);
    return is_signed && field >> (length - 1) ? field | ~low_ones(length) : field;
}

u64 emu_bfi(u64 field, u64 base, u32 start, u32 length, int bits) {
    start &= 0xFF;
    if (start >= (u32)bits) return base;
    u64 mask = low_ones(length & 0xFF) << start;
    return (base & ~mask) | (field << start & mask);
}

u32 emu_bfind(u64 a, int bits, int is_signed, int as_shift) {
    if (is_signed && (s64)a < 0) a = ~a;
    if (a == 0) return ~0U;
    int position = 63 - __builtin_clzl(a);
    return as_shift ? bits - 1 - position : position;
}

u64 emu_brev(u64 a, int bits) {
    u64 result = 0;
    for (int i = 0; i < bits; i++) result = result << 1 | (a >> i & 1);
    return result;
}

u32 emu_prmt(u32 a, u32 b, u32 selectors) {
    u64 source = (u64)b << 32 | a;
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        u8 byte = source >> 8 * (selectors & 7);
        if (selectors & 8) byte = (s8)byte >> 7;
        result |= (u32)byte << 8 * i;
    }
    return result;
}

u32 emu_lop3(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++) {
        u32 matches = (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
        if (table >> row & 1) result |= matches;
    }
    return result;
}
