// NVIDIA's mma.m16n8k16, twice side by side.
#define MATRIX_LANES 32u
#define MATRIX_SUMS 8
#define MATRIX_ROWS 2
#define MATRIX_SLOT(at) ((at) / 2 % 2)
#define MATRIX_SLOT_ROW(slot) (MATRIX_LANE / 4 + (slot) * 8)
#define MATRIX_FIRST_COLUMN (MATRIX_LANE % 4 * 2)
#define MATRIX_COLUMN_STEP(at) ((at) % 2 + (at) / 4 * 8)
#define MATRIX_ACROSS_ROW(x, op) { MATRIX_JOIN(x, op, 1) MATRIX_JOIN(x, op, 2) }
struct matrix_left { u32 words[4]; };
typedef matrix_left matrix_right;

#ifdef __CUDA_ARCH__
#define LDMATRIX(name, modifier) \
    FUNCTION void name(u32* w, const u16* line) { \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
            : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(shared_address(line)) : "memory"); \
    }
LDMATRIX(ldmatrix_x4, "") LDMATRIX(ldmatrix_x4_trans, ".trans")
#define MMA(shape, T) \
    FUNCTION void mma_##shape##_##T(f32* d, const u32* a, const u32* b) { \
        asm volatile("mma.sync.aligned." #shape ".row.col.f32." #T "." #T ".f32" \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
    }
MMA(m16n8k16, bf16) MMA(m16n8k16, f16)
#endif

// Each group of 8 lanes names the lines of one quarter of the tile.
#define MATRIX_LOAD(name, instruction, down, across) \
    FUNCTION matrix_left matrix_load_##name(const u16* tile, u32 pitch) { \
        matrix_left x; \
        instruction(x.words, tile + (THREAD % 8 + THREAD / down % 2 * 8) * pitch + THREAD / across % 2 * 8); \
        return x; \
    }
MATRIX_LOAD(left, ldmatrix_x4, 8, 16) MATRIX_LOAD(left_transposed, ldmatrix_x4_trans, 16, 8)
MATRIX_LOAD(right, ldmatrix_x4, 16, 8) MATRIX_LOAD(right_transposed, ldmatrix_x4_trans, 8, 16)

#define MATRIX_MULTIPLY(shape, T) \
    FUNCTION void matrix_multiply_##T(f32* sums, matrix_left a, matrix_right b) { \
        mma_##shape##_##T(sums, a.words, b.words); \
        mma_##shape##_##T(sums + 4, a.words, b.words + 2); \
    }
#define MATRIX_TYPE(T) \
    MATRIX_MULTIPLY(m16n8k16, T) \
    FUNCTION matrix_left matrix_from_sums_##T(const f32* s) { \
        return {{matrix_pack_##T(s[0], s[1]), matrix_pack_##T(s[2], s[3]), \
                 matrix_pack_##T(s[4], s[5]), matrix_pack_##T(s[6], s[7])}}; \
    }
MATRIX_TYPE(bf16) MATRIX_TYPE(f16)

// With TF32, by mma.m16n8k8, a tile has 8 terms of a word each. Its place and pitch still count halves of words.
#ifdef __CUDA_ARCH__
MMA(m16n8k8, tf32)
#endif
MATRIX_MULTIPLY(m16n8k8, tf32)
#define MATRIX_LOAD_WORDS(name, second, third) \
    FUNCTION matrix_left matrix_load_##name##_transposed_tf32(const u16* tile, u32 pitch) { \
        const u32* own = (const u32*)(tile + THREAD % 4 * pitch) + MATRIX_LANE / 4; \
        return {{own[0], own[second], own[third], own[2 * pitch + 8]}}; \
    }
MATRIX_LOAD_WORDS(left, 8, 2 * pitch) MATRIX_LOAD_WORDS(right, 2 * pitch, 8)
