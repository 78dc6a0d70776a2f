// The element types: 16-byte vectors to and from floats, and an integer key that sorts like them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include <tokstep/base.h>

#include "cuda/primitives.cuh"

namespace tks {

template <class To, class From> TKS_DEVICE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), static_cast<const void *>(&from), sizeof to);
    return to;
}

template <class Storage, unsigned kMinusInfinityBits, int kMantissaBits> struct FloatFormat {
    using Bits = Storage;
    static constexpr int kPerVector = kVectorBytes / sizeof(Bits);
    static constexpr unsigned kMinusInfinity = kMinusInfinityBits;
    static constexpr int kUnusedBits = 23 - kMantissaBits; // the low ones, once widened to f32

    static TKS_DEVICE uint4 masked_vector() {
        constexpr unsigned kWord = sizeof(Bits) == 2 ? kMinusInfinity * 0x10001u : kMinusInfinity;
        return {kWord, kWord, kWord, kWord};
    }
};

struct F32 : FloatFormat<uint32_t, 0xff800000u, 23> {
    static TKS_DEVICE float widen(unsigned bits) { return __uint_as_float(bits); }
    static TKS_DEVICE unsigned narrow(float x) { return __float_as_uint(x); }

    static TKS_DEVICE void unpack(uint4 v, float (&x)[kPerVector]) {
        x[0] = widen(v.x), x[1] = widen(v.y), x[2] = widen(v.z), x[3] = widen(v.w);
    }
    static TKS_DEVICE uint4 pack(const float (&x)[kPerVector]) {
        return {narrow(x[0]), narrow(x[1]), narrow(x[2]), narrow(x[3])};
    }
    // NaN only if every element is.
    static TKS_DEVICE float vector_max(uint4 v) {
        return fmaxf(fmaxf(widen(v.x), widen(v.y)), fmaxf(widen(v.z), widen(v.w)));
    }
};

// What the 16-bit types share, given how `Word` treats two elements in one register.
template <class Word, unsigned kMinusInfinityBits, int kMantissaBits>
struct HalfFormat : FloatFormat<uint16_t, kMinusInfinityBits, kMantissaBits> {
    static TKS_DEVICE float widen(unsigned bits) { return Word::low(bits); }
    static TKS_DEVICE unsigned narrow(float x) { return Word::join(x, 0); }

    static TKS_DEVICE void unpack(uint4 v, float (&x)[8]) {
        x[0] = Word::low(v.x), x[1] = Word::high(v.x), x[2] = Word::low(v.y),
        x[3] = Word::high(v.y);
        x[4] = Word::low(v.z), x[5] = Word::high(v.z), x[6] = Word::low(v.w),
        x[7] = Word::high(v.w);
    }
    static TKS_DEVICE uint4 pack(const float (&x)[8]) {
        return {Word::join(x[0], x[1]), Word::join(x[2], x[3]), Word::join(x[4], x[5]),
                Word::join(x[6], x[7])};
    }
    static TKS_DEVICE float vector_max(uint4 v) {
        using Pair = typename Word::Pair;
        const Pair best = __hmax2(__hmax2(bit_cast<Pair>(v.x), bit_cast<Pair>(v.y)),
                                  __hmax2(bit_cast<Pair>(v.z), bit_cast<Pair>(v.w)));
        return fmaxf(Word::low(bit_cast<unsigned>(best)), Word::high(bit_cast<unsigned>(best)));
    }
};

struct F16Word {
    using Pair = __half2;
    static TKS_DEVICE float low(unsigned word) { return __low2float(bit_cast<Pair>(word)); }
    static TKS_DEVICE float high(unsigned word) { return __high2float(bit_cast<Pair>(word)); }
    static TKS_DEVICE unsigned join(float low, float high) {
        return bit_cast<unsigned>(__floats2half2_rn(low, high));
    }
};

struct BF16Word {
    using Pair = __nv_bfloat162;
    static TKS_DEVICE float low(unsigned word) { return __uint_as_float(word << 16); }
    static TKS_DEVICE float high(unsigned word) { return __uint_as_float(word & 0xffff0000u); }
    static TKS_DEVICE unsigned join(float low, float high) {
        return bit_cast<unsigned>(__floats2bfloat162_rn(low, high));
    }
};

struct F16 : HalfFormat<F16Word, 0xfc00u, 10> {};
struct BF16 : HalfFormat<BF16Word, 0xff80u, 7> {};

// The value that an element ranks as: NaN becomes -inf.
TKS_DEVICE float ranked_value(float x) { return fmaxf(x, -INFINITY); }

// An integer that grows with `x`, without the low bits that the type never sets. -0 and +0 share 0.
// `x` is exact in the type, and not NaN.
template <class E> TKS_DEVICE int key_of(float x) {
    const int bits = __float_as_int(x);
    return (bits < 0 ? INT32_MIN - bits : bits) >> E::kUnusedBits;
}

template <class E> TKS_DEVICE float value_of(int key) {
    const int bits = key * (1 << E::kUnusedBits);
    return __int_as_float(bits < 0 ? INT32_MIN - bits : bits);
}

// The largest value in the warp, with NaN as -inf and -0 as +0.
TKS_DEVICE float warp_max(float value) {
    return value_of<F32>(__reduce_max_sync(kAllLanes, key_of<F32>(ranked_value(value))));
}

// Calls action(F32{}), action(F16{}) or action(BF16{}).
template <class Action> auto with_element(tks_type type, Action action) {
    if (type == TKS_F32) return action(F32{});
    return type == TKS_F16 ? action(F16{}) : action(BF16{});
}

constexpr tks_type kFloatTypes[] = {TKS_F32, TKS_F16, TKS_BF16};

} // namespace tks
