/* The contract between translated kernels and the driver.
 *
 * Every kernel is compiled with this file, so it includes nothing: system headers would cost
 * more compile time than a small kernel does. `line` is always a line of the PTX. */
#pragma once
#pragma GCC visibility push(default)

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

/* A register has no type of its own: each instruction names the view that it wants. */
typedef union {
    u8 u8, pred;
    u16 u16;
    u32 u32;
    u64 u64;
    s8 s8;
    s16 s16;
    s32 s32;
    s64 s64;
    f32 f32;
    f64 f64;
} Register;

typedef enum { GENERIC, GLOBAL, CONST, SHARED, LOCAL } Space;

/* Shared and local addresses have 32 bits. As generic addresses, they lie in these windows. */
#define SHARED_WINDOW 0x2000000000000000UL
#define LOCAL_WINDOW 0x3000000000000000UL
#define POISON 0xFF /* a NaN in every float format */

/* ---- What a translated module exports ---- */

typedef struct {
    const char *name;
    Space space;
    u32 size; /* 0 for dynamic shared memory */
    u32 align;
    const char *initial;
    u32 initial_size;
} Variable;

typedef struct {
    const char *name;
    void (*run)(void **parameters);
    u32 parameter_count;
    const u32 *parameter_sizes;
    u32 max_threads;
    u32 required_block[3]; /* zeros if any block will do */
    const int *shared;     /* indices of the shared variables that it uses, then -1 */
} Kernel;

typedef struct {
    int version, target; /* 90 and 75 for `.version 9.0` and `.target sm_75` */
    u32 granule;         /* bytes in the narrowest access that can reach shared memory */
    int kernel_count, variable_count;
    const Kernel *kernels;
    const Variable *variables;
} Program;

/* ---- The running thread ---- */

typedef struct {
    u32 tid[3], ntid[3], ctaid[3], nctaid[3];
    u32 laneid, warpid, dynamic_smem_size;
} Special;

extern Special emu_special;
extern const u64 *emu_addresses; /* of the module's variables */

/* ---- Checked memory (access.c). Strong accesses, atomic or volatile, may meet each other. ---- */

void *emu_load(Space space, u64 address, u32 size, int strong, int line);
void emu_store(Space space, u64 address, u32 size, int strong, int line, const void *value);
void *emu_update(Space space, u64 address, u32 size, int line);
u64 emu_push_local(const char *name, void *bytes, u32 size, u32 align, int line);
void emu_pop_locals(int count);

/* ---- Threads that wait for each other (scheduler.c) ---- */

typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX } Shuffle;

u32 emu_barrier(u32 vote, int line); /* returns the number of true votes */
void emu_warp_barrier(u32 mask, int line);
u64 emu_shuffle(Shuffle mode, u32 value, u32 b, u32 c, u32 mask, int line); /* bit 32: in range */
u32 emu_match(u64 value, u64 wanted, u32 mask, int line); /* the lanes whose value is `wanted` */
u32 emu_live_lanes(u32 mask);                             /* those at the last match or shuffle */
u32 emu_activemask(int line);
#define MOST_OFFERED 6
typedef u32 Offers[32][MOST_OFFERED];
const Offers *emu_gather(const u32 *words, int count, int line); /* what each lane of a warp has */
void emu_exit(void);
_Noreturn void emu_trap(int line);
_Noreturn void emu_endless_loop(int line);

/* ---- Tensor cores and asynchronous copies (matrices.c) ---- */

typedef enum { MMA_F16, MMA_BF16, MMA_S8, MMA_U8 } MmaType;

/* `words` are a lane's four registers of A, two of B, and four of C, which become those of D. */
void emu_mma(MmaType a, MmaType b, Register *words, int line);
void emu_ldmatrix(u64 address, int transposes, Register *words, int line);
void emu_copy_async(u64 to, u64 from, u32 size, u32 read, int line);
void emu_commit_copies(void);
void emu_wait_for_copies(u32 later_groups, int line);

/* ---- Arithmetic that C lacks (arithmetic.c) ---- */

typedef enum { ROUND_RN, ROUND_RM, ROUND_RP, ROUND_RZ } Rounding;

void emu_round(Rounding mode);
f64 emu_widen(u16 bits, int fraction_bits);
u16 emu_narrow(long double x, int fraction_bits);
f32 emu_flush_f32(f32 x);
f64 emu_flush_f64(f64 x);
f64 emu_upper_word(f64 x);
f64 emu_saturate(f64 x);
f64 emu_min(f64 a, f64 b, int keep_nan);
f64 emu_max(f64 a, f64 b, int keep_nan);
u64 emu_to_integer(f64 whole, int bits, int is_signed, u64 for_nan);
s128 emu_clamp(s128 x, int bits, int is_signed);
u64 emu_bfe(u64 a, u32 start, u32 length, int bits, int is_signed);
u64 emu_bfi(u64 field, u64 base, u32 start, u32 length, int bits);
u32 emu_bfind(u64 a, int bits, int is_signed, int as_shift);
u64 emu_brev(u64 a, int bits);
u32 emu_prmt(u32 a, u32 b, u32 selectors);
u32 emu_lop3(u32 a, u32 b, u32 c, u32 table);

#pragma GCC visibility pop
