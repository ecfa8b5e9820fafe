// The PTX instructions that the emulator knows, each named by its mnemonic. A function returns the
// destination, and takes the other operands in the order of the PTX manual. `translation.py` turns
// `asm` statements into calls of these, so any other instruction or operand fails to compile.
#pragma once

namespace ptx {

// Registers, by their letters in `asm` constraints, and vectors of them.
typedef unsigned short h;
typedef unsigned r;
typedef unsigned long long l;
typedef float f;
struct r1 { r x; };
struct r2 { r x, y; };
struct r4 { r x, y, z, w; };
struct f4 { f x, y, z, w; };
struct address { l at; };

f cvt_f32_f16(h a);
h cvt_rn_f16_f32(f a);
r dp4a_s32_s32(r a, r b, r c), dp4a_u32_s32(r a, r b, r c);
r dp4a_s32_u32(r a, r b, r c), dp4a_u32_u32(r a, r b, r c);

r2 ldmatrix_sync_aligned_m8n8_x2_shared_b16(address p);
r4 ldmatrix_sync_aligned_m8n8_x4_shared_b16(address p);
r2 ldmatrix_sync_aligned_m8n8_x2_trans_shared_b16(address p);
r4 ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(address p);

f4 mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(r2 a, r1 b, f4 c);
r2 mma_sync_aligned_m8n8k16_row_col_s32_s8_s8_s32(r1 a, r1 b, r2 c);
r2 mma_sync_aligned_m8n8k16_row_col_s32_s8_u8_s32(r1 a, r1 b, r2 c);
r2 mma_sync_aligned_m8n8k16_row_col_s32_u8_s8_s32(r1 a, r1 b, r2 c);
r2 mma_sync_aligned_m8n8k16_row_col_s32_u8_u8_s32(r1 a, r1 b, r2 c);

#if defined(EMULATOR_ITSELF) || __CUDA_ARCH__ >= 800

h cvt_rn_bf16_f32(f a);
r cvt_rna_tf32_f32(f a);
f max_NaN_f32(f a, f b);

void cp_async_cg_shared_global(address dst, address src, int cp_size, r src_size);
void cp_async_commit_group();
void cp_async_wait_group(int pending);

f4 mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(r4 a, r2 b, f4 c);
f4 mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(r4 a, r2 b, f4 c);
f4 mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(r4 a, r2 b, f4 c);
r4 mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32(r4 a, r2 b, r4 c);
r4 mma_sync_aligned_m16n8k32_row_col_s32_s8_u8_s32(r4 a, r2 b, r4 c);
r4 mma_sync_aligned_m16n8k32_row_col_s32_u8_s8_s32(r4 a, r2 b, r4 c);
r4 mma_sync_aligned_m16n8k32_row_col_s32_u8_u8_s32(r4 a, r2 b, r4 c);

#endif

} // namespace ptx
