"""Small kernels in PTX: single instructions with their answers, and planted faults."""

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"

# %data points to 256 bytes, %t is the thread's index, %mine is its word of `tile`, and %first is
# whether it is thread 0.
KERNEL = """
.visible .entry {name}(.param .u64 data) .maxntid 256, 1, 1 {{
    .shared .align 4 .b8 tile[256];
    .shared .align 4 .b8 beside[256];
    .local .align 4 .b8 frame[16];
    .reg .pred %p, %q, %first;
    .reg .b16 %h;
    .reg .b32 %t, %mine, %r, %s, %v<4>;
    .reg .b64 %data, %d;
    ld.param.u64 %data, [data];
    mov.u32 %t, %tid.x;
    setp.eq.u32 %first, %t, 0;
    mov.u32 %mine, tile;
    mad.lo.u32 %mine, %t, 4, %mine;
    {body}
    ret;
}}
"""


def module(**bodies: str) -> str:
    kernels = (KERNEL.format(name=k, body=body.replace("; ", ";\n")) for k, body in bodies.items())
    return HEADER + "".join(kernels)


# Each leaves its answer in %h, %r or %d: whichever it names last as a destination.
INSTRUCTIONS = {
    "mul.hi.s64 %d, -3, 0x7FFFFFFFFFFFFFFF;": -2,
    "mul.hi.u64 %d, -1, -1;": -2,
    "mul.wide.s32 %d, -2, 0x7FFFFFFF;": -0xFFFFFFFE,
    "mad.wide.u16 %r, 0xFFFF, 0xFFFF, 1;": 0xFFFE0002,
    "div.s64 %d, 0x8000000000000000, -1;": 1 << 63,
    "rem.s32 %r, -7, 2;": -1,
    "add.sat.s32 %r, 0x7FFFFFFF, 1;": 0x7FFFFFFF,
    "add.cc.u32 %s, -1, 1; addc.u32 %r, 5, 0;": 6,
    "sub.cc.u64 %d, 0, 1; subc.u32 %r, 5, 0;": 4,
    "shl.b32 %r, 1, 32;": 0,
    "shr.s16 %h, -8, 99;": -1,
    "shr.u64 %d, -1, 63;": 1,
    "popc.b64 %r, -1;": 64,
    "dp4a.u32.s32 %r, 0xFF000102, 0xFF7F03FE, 5;": -251,
    "dp2a.hi.s32.u32 %r, 0xFFFF0002, 0xFF030909, 1;": -248,
    "clz.b32 %r, 0;": 32,
    "brev.b32 %r, 6;": 0x60000000,
    "bfind.s32 %r, -5;": 2,
    "bfe.s32 %r, 0xF80, 4, 8;": -8,
    "bfi.b32 %r, 0xAB, 0x11111111, 8, 4;": 0x11111B11,
    "prmt.b32 %r, 0x03020180, 0x07060504, 0x7418;": 0x070401FF,
    "shf.l.wrap.b32 %r, 0x80000000, 1, 33;": 3,
    "shf.r.clamp.b32 %r, 1, 2, 40;": 2,
    "lop3.b32 %r, 0xF0, 0xCC, 0xAA, 0x1A;": 0x1A,
    "mov.b64 {%s, %r}, 0x100000002; mov.b64 %d, {%r, %s};": 0x200000001,
    "setp.ltu.f32 %p|%q, 0f7FC00000, 1.0; selp.b32 %r, 1, 2, %q;": 2,
    "mov.b32 %s, 0x180; cvt.s32.s8 %r, %s;": -128,
    "cvt.sat.u8.s32 %h, 300;": 255,
    "cvt.rzi.s32.f32 %r, 0f7F800000;": 0x7FFFFFFF,
    "cvt.rzi.s32.f32 %r, 0f7FC00000;": 0,
    "cvt.rzi.u64.f64 %d, 1.0e19;": 10**19,
    "cvt.rni.s32.f64 %r, 2.5;": 2,
    "cvt.rmi.s64.f32 %d, -0.5;": -1,
    "cvt.rz.f32.u64 %r, -1;": 0x5F7FFFFF,
    "cvt.rp.f32.s32 %r, 0x1000001;": 0x4B800001,
    "cvt.rn.f16.f32 %h, 65520.0;": 0x7C00,
    "cvt.rz.f16.f32 %h, 1.0e9;": 0x7BFF,
    "cvt.rn.f16.f64 %h, 0d3FF0020000000001;": 0x3C01,
    "cvt.rn.bf16.f32 %h, 0f3F818000;": 0x3F82,
    "cvt.rn.bf16x2.f32 %r, 1.0, -2.0;": 0x3F80C000,
    "mov.b16 %h, 1; cvt.f32.f16 %r, %h;": 0x33800000,
    "add.rp.f32 %r, 1.0, 1.0e-20;": 0x3F800001,
    "fma.rm.f64 %d, 1.0, 1.0, -1.0e-30;": 0x3FEFFFFFFFFFFFFF,
    "mul.ftz.f32 %r, 0f80800000, 0.5;": 0x80000000,
    "max.f32 %r, 0f7FC00000, 1.0;": 0x3F800000,
    "min.f32 %r, 0.0, -0.0;": 0x80000000,
    "tanh.approx.f32 %r, 50.0;": 0x3F800000,
    "ld.shared.u32 %r, [tile];": -1,
    "ld.local.u32 %r, [frame+12];": -1,
    "st.local.u8 [frame], 0x80; cvta.local.u64 %d, frame; ld.s8 %r, [%d];": -128,
    "st.shared.u32 [tile], 7; cvta.shared.u64 %d, tile; atom.cas.b32 %r, [%d], 7, 9;": 7,
    "st.shared.u32 [tile], 7; red.shared.max.s32 [tile], -9; ld.shared.u32 %r, [tile];": 7,
}

WRITE = "st.shared.u32 [%mine], %t; "
READ_ACROSS = (
    "xor.b32 %s, %t, {}; mov.u32 %r, tile; mad.lo.u32 %s, %s, 4, %r; ld.shared.u32 %r, [%s]; "
)
READ_NEIGHBOUR, READ_OTHER_WARP = READ_ACROSS.format(1), READ_ACROSS.format(32)
IN_SECOND_WARP = "setp.ge.u32 %p, %t, 32; @%p "
BARRIER, SHUFFLE = "bar.sync 0; ", "shfl.sync.bfly.b32 %r, %t, 1, 31, -1; "

# For one block of 64 threads.
SOUND = {
    "barrier": WRITE + BARRIER + READ_OTHER_WARP + BARRIER + WRITE,
    "warp_barrier": WRITE + "bar.warp.sync -1; " + READ_NEIGHBOUR,
    "shared_flag": "st.shared.u32 [tile], 1;",
    "shared_counter": "red.shared.add.u32 [tile], 1;",
    "global_flag": "st.global.u32 [%data], 1;",
    "global_counter": "red.global.add.u32 [%data], 1;",
    "adjacent_bytes": "mov.u32 %s, tile; add.u32 %s, %s, %t; st.shared.u8 [%s], %t;",
    "vote_after_exit": "@%first ret; vote.sync.ballot.b32 %r, %first, -1;",
}

ILLEGAL, MISALIGNED, FAILED = "ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "LAUNCH_FAILED"

# Name: (body, error, words of the report).
FAULTY = {
    "overrun": ("st.global.u8 [%data+256], 0;", ILLEGAL, "offset 256 of an allocation"),
    "underrun": ("ld.global.u32 %r, [%data+-4];", ILLEGAL, "offset -4 of an allocation"),
    "atomic_overrun": ("red.global.add.u32 [%data+256], 1;", ILLEGAL, "out of bounds"),
    "misaligned": ("ld.global.u32 %r, [%data+2];", MISALIGNED, "4-byte global load"),
    "vector": ("ld.global.nc.v4.u32 {%v0, %v1, %v2, %v3}, [%data+8];", MISALIGNED, "16-byte"),
    "shared_vector": ("st.shared.v2.u32 [tile], {%t, %t};", MISALIGNED, "8-byte shared store"),
    "shared_overrun": ("st.shared.u32 [beside], 0; ld.shared.u32 %r, [%mine+4];", ILLEGAL, "tile"),
    "local_overrun": ("st.local.u32 [frame+16], 0;", ILLEGAL, "offset 16 of frame"),
    "read_after_write": (WRITE + READ_OTHER_WARP, FAILED, "race"),
    "write_after_read": (READ_OTHER_WARP + IN_SECOND_WARP + WRITE, FAILED, "race: it writes"),
    "write_after_write": ("st.shared.u32 [tile], %t;", FAILED, r"thread \(0, 0, 0\) wrote"),
    "shuffle_as_barrier": (WRITE + SHUFFLE + READ_NEIGHBOUR, FAILED, "race: it reads"),
    "warp_as_block": (WRITE + "bar.warp.sync -1; " + READ_OTHER_WARP, FAILED, "race"),
    "global_store": ("st.global.u32 [%data], %t;", FAILED, "race: it writes offset 0 of an alloc"),
    "exit_before_barrier": ("@%first ret; " + BARRIER, FAILED, "which has exited"),
    "two_barriers": ("@%first bar.sync 0; @!%first bar.sync 0;", FAILED, "waits at PTX line"),
    "exit_before_shuffle": ("@%first ret; " + SHUFFLE, FAILED, "reads lane 0"),
    "deadlock": ("@%first " + SHUFFLE + BARRIER, FAILED, "divergence: it waits for"),
    "outside_mask": ("bar.warp.sync 1;", FAILED, "not in its own mask"),
    "trapping": ("trap;", FAILED, "trap"),
    "endless": ("again: bra again;", "LAUNCH_TIMEOUT", "does not end"),
}
