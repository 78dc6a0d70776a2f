// What every shader starts with: its place in the grid, and memory by address.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "../params/common.h"

layout(local_size_x_id = THREADS_CONSTANT) in;
layout(constant_id = THREADS_CONSTANT) const uint THREADS = 256;

// A warp is LANES neighbouring threads of one subgroup: 8, 16 or 32. Values are shuffled only
// within a warp, so a larger subgroup acts as several.
layout(constant_id = LANES_CONSTANT) const uint LANES = 32;
layout(constant_id = SUBGROUP_CONSTANT) const uint SUBGROUP = 32;
const uint WARPS = THREADS / LANES;

layout(constant_id = FORM_CONSTANT) const uint FORM = 0;
#define OPTIONS (FORM != 0 && !IS_SOFTWARE ? FORM : p.options)

#define CONSTANT(number) layout(constant_id = FIRST_CONSTANT + number) const
#define PARAMS(type)                                                                               \
    layout(push_constant) uniform Params { type p; }

// NVIDIA's compiler takes these as hints. It unrolls no loop that has a shuffle, a `continue` or
// another loop left inside, and an array that a loop still indexes goes to memory. So such loops
// are written out.
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#define RARELY [[dont_flatten]]

// Nothing promises that local invocation indices run through a subgroup in order.
uint thread() { return (gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID) % THREADS; }
uint lane() { return gl_SubgroupInvocationID % LANES; }
uint warp() { return thread() / LANES; }

// Says of a value from memory that the whole workgroup has the same. Around every barrier and
// shuffle under a branch on it, a compiler would otherwise check which lanes are there, at a great
// cost.
uint agreed(uint value) { return subgroupBroadcastFirst(value); }
float agreed(float value) { return uintBitsToFloat(agreed(floatBitsToUint(value))); }
uint64_t agreed(uint64_t value) {
    return packUint2x32(uvec2(agreed(uint(value)), agreed(uint(value >> 32))));
}

// A workgroup's place in its tks_vk_grid.
uint inner() { return gl_WorkGroupID.x; }
uint outer() { return gl_WorkGroupID.y + gl_WorkGroupID.z * gl_NumWorkGroups.y; }

// Where a workgroup is teams of 2^shift threads: a team's number in the grid, and a thread's in it.
uint team_number(uint shift) { return outer() * (THREADS >> shift) + (thread() >> shift); }
uint team_member(uint shift) { return thread() & ((1 << shift) - 1); }

bool has(uint flags, uint flag) { return (flags & flag) != 0; }

// The high half of 128 bits.
uint64_t high_product(uint64_t a, uint64_t b) {
    const uvec2 x = unpackUint2x32(a), y = unpackUint2x32(b);
    const uint64_t middle = uint64_t(x.y) * y.x + (uint64_t(x.x) * y.x >> 32);
    return uint64_t(x.y) * y.y + (middle >> 32) + (uint64_t(x.x) * y.y + uint(middle) >> 32);
}

// An address, `count` steps on.
uint64_t after(uint64_t address, uint count, int64_t step) {
    return address + uint64_t(int64_t(count) * step);
}
uint64_t after(uint64_t address, uint count, uint step) { return address + uint64_t(count) * step; }

// clang-format off
layout(buffer_reference, buffer_reference_align = 1) buffer Byte { uint8_t value; };
layout(buffer_reference, buffer_reference_align = 2) buffer Short { uint16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, buffer_reference_align = 8) buffer Pair { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 16) buffer Vector { uvec4 value; };
// clang-format on

// Lavapipe 26 loads from an address that all lanes share even in a short branch that none takes,
// and so follows null pointers. A zero that it takes to differ by lane prevents that.
layout(constant_id = SOFTWARE_CONSTANT) const bool IS_SOFTWARE = false;
uint64_t guarded(uint64_t address) {
    return IS_SOFTWARE ? address + findLSB(gl_SubgroupInvocationID | 1) : address;
}

uint load_byte(uint64_t address) { return uint(Byte(guarded(address)).value); }
uint load_short(uint64_t address) { return uint(Short(guarded(address)).value); }
uint load_word(uint64_t address) { return Word(guarded(address)).value; }
uvec2 load_pair(uint64_t address) { return Pair(guarded(address)).value; }
uvec4 load_vector(uint64_t address) { return Vector(guarded(address)).value; }

void store_byte(uint64_t address, uint value) { Byte(address).value = uint8_t(value); }
void store_short(uint64_t address, uint value) { Short(address).value = uint16_t(value); }
void store_word(uint64_t address, uint value) { Word(address).value = value; }
void store_pair(uint64_t address, uvec2 value) { Pair(address).value = value; }
void store_vector(uint64_t address, uvec4 value) { Vector(address).value = value; }

// Elements of dense arrays.
int int_at(uint64_t array, uint index) { return int(load_word(after(array, index, 4U))); }
float float_at(uint64_t array, uint index) { return uintBitsToFloat(int_at(array, index)); }
void set_int(uint64_t array, uint index, int value) { store_word(after(array, index, 4U), value); }

int64_t id_at(uint64_t array, bool is_wide, uint index) {
    if (is_wide) return int64_t(packUint2x32(load_pair(after(array, index, 8U))));
    return int_at(array, index);
}

void set_id(uint64_t array, bool is_wide, uint index, int64_t id) {
    if (is_wide)
        store_pair(after(array, index, 8U), unpackUint2x32(uint64_t(id)));
    else
        set_int(array, index, int(id));
}

// A setting that is either a scalar's bits, or the address of one for each row.
uint setting(uint64_t given, bool is_per_row, uint row) {
    return is_per_row ? int_at(given, row) : uint(given);
}
