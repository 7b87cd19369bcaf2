/* `mma`, `ldmatrix` and `cp.async`.
 *
 * The layouts are those of the PTX ISA's "Matrix Fragments for mma.m16n8k16 with floating point
 * type" and "Matrix Fragments for mma.m16n8k32", in which `group` is groupID and `member` is
 * threadID_in_group. Element i of a fragment is counted from the low bits of its first register. */
#include "execution.h"

static bool is_half(MmaType type) { return type == MMA_F16 || type == MMA_BF16; }

static f64 element(const u32 *registers, int i, MmaType type) {
    if (is_half(type)) return emu_widen(((const u16 *)registers)[i], type == MMA_F16 ? 10 : 7);
    return type == MMA_S8 ? ((const s8 *)registers)[i] : ((const u8 *)registers)[i];
}

static f64 a[16][32], b[32][8];

static void unpack(const u32 *words, int lane, MmaType a_type, MmaType b_type) {
    int group = lane >> 2, member = lane % 4;
    bool half = is_half(a_type);
    for (int i = 0; i < (half ? 8 : 16); i++) {
        bool is_upper = half ? i < 2 || (4 <= i && i < 6) : i < 4 || (8 <= i && i < 12);
        int column = half ? member * 2 + (i & 1) + 8 * (i >= 4) : member * 4 + (i & 3) + 16 * (i >= 8);
        a[is_upper ? group : group + 8][column] = element(words, i, a_type);
    }
    for (int i = 0; i < (half ? 4 : 8); i++) {
        int row = half ? member * 2 + (i & 1) + 8 * (i >= 2) : member * 4 + (i & 3) + 16 * (i >= 4);
        b[row][group] = element(words + 4, i, b_type);
    }
}

void emu_mma(MmaType a_type, MmaType b_type, Register *words, int line) {
    u32 own[6], lane = emu_special.laneid;
    for (int n = 0; n < 6; n++) own[n] = words[n].u32;
    const Offers *lanes = emu_gather(own, 6, line);
    if (lane == (settings.backwards ? WARP - 1 : 0)) /* the first to go on */
        for (int other = 0; other < WARP; other++) unpack((*lanes)[other], other, a_type, b_type);
    for (int i = 0; i < 4; i++) {
        int row = (lane >> 2) + 8 * (i >= 2), column = lane % 4 * 2 + (i & 1);
        f64 sum = 0;
        for (int k = 0; k < (is_half(a_type) ? 16 : 32); k++) sum += a[row][k] * b[k][column];
        if (is_half(a_type))
            words[6 + i].f32 += sum;
        else
            words[6 + i].u32 += (s32)sum;
    }
}

/* Four 8 by 8 matrices of 16 bits. Lane l names row l % 8 of matrix l / 8, and gets two neighbours
 * in row l / 4 of each, or in that column. */
void emu_ldmatrix(u64 address, int transposes, Register *words, int line) {
    const Offers *rows = emu_gather(emu_load(SHARED, address, 16, 0, line), 4, line);
    u32 group = emu_special.laneid >> 2, first = emu_special.laneid % 4 * 2;
    for (int matrix = 0; matrix < 4; matrix++) {
        u16 pair[2];
        for (u32 n = 0; n < 2; n++) {
            u32 row = transposes ? first + n : group, column = transposes ? group : first + n;
            pair[n] = ((const u16 *)(*rows)[8 * matrix + row])[column];
        }
        words[matrix].u32 = pair[0] | (u32)pair[1] << 16;
    }
}

/* The target holds poison until the thread waits for the copy. */
void emu_copy_async(u64 to, u64 from, u32 size, u32 read, int line) {
    Thread *thread = launch.thread;
    if (read > size || thread->copy_count == MAX_COPIES)
        fault(CUDA_ERROR_LAUNCH_FAILED, line, "a copy is too long, or too many are pending");
    if (from % size) fault(CUDA_ERROR_MISALIGNED_ADDRESS, line, "misaligned: a copy's source");
    Copy *copy = &thread->copies[thread->copy_count++];
    *copy = (Copy){to, size, thread->group, {0}};
    if (read) {
        emu_load(GLOBAL, from + read - 1, 1, 0, line);
        memcpy(copy->bytes, emu_load(GLOBAL, from, 1, 0, line), read);
    }
    u8 poison[16];
    emu_store(SHARED, to, size, 0, line, memset(poison, POISON, size));
}

void emu_commit_copies(void) { launch.thread->group++; }

void emu_wait_for_copies(u32 later_groups, int line) {
    Thread *thread = launch.thread;
    u32 kept = 0;
    for (const Copy *copy = thread->copies; copy < thread->copies + thread->copy_count; copy++)
        if (thread->group - copy->group > later_groups)
            emu_store(SHARED, copy->to, copy->size, 0, line, copy->bytes);
        else
            thread->copies[kept++] = *copy;
    thread->copy_count = kept;
}
