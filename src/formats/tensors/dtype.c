#include "formats/tensors/dtype.h"

#include <string.h>

#include "base/arith.h"

#define TYPE(name, bits, npy_code) [HR_DTYPE_##name] = {#name, bits, npy_code}

static const struct {
    const char *name;
    unsigned bits;
    const char *npy_code;
} types[] = {
    TYPE(BOOL, 8, "b1"),        TYPE(F4, 4, NULL),          TYPE(F6_E2M3, 6, NULL),
    TYPE(F6_E3M2, 6, NULL),     TYPE(U8, 8, "u1"),          TYPE(I8, 8, "i1"),
    TYPE(F8_E5M2, 8, NULL),     TYPE(F8_E4M3, 8, NULL),     TYPE(F8_E8M0, 8, NULL),
    TYPE(F8_E4M3FNUZ, 8, NULL), TYPE(F8_E5M2FNUZ, 8, NULL), TYPE(I16, 16, "i2"),
    TYPE(U16, 16, "u2"),        TYPE(F16, 16, "f2"),        TYPE(BF16, 16, NULL),
    TYPE(I32, 32, "i4"),        TYPE(U32, 32, "u4"),        TYPE(F32, 32, "f4"),
    TYPE(C64, 64, "c8"),        TYPE(F64, 64, "f8"),        TYPE(I64, 64, "i8"),
    TYPE(U64, 64, "u8"),        TYPE(C128, 128, "c16"),     TYPE(OTHER, 0, NULL),
};

static bool is_known(int dtype)
{
    return dtype >= 0 && (size_t)dtype < HR_COUNT_OF(types);
}

const char *hr_dtype_name(int dtype)
{
    return is_known(dtype) ? types[dtype].name : NULL;
}

unsigned hr_dtype_bits(int dtype)
{
    return is_known(dtype) ? types[dtype].bits : 0;
}

const char *hr_dtype_npy_code(hr_dtype dtype)
{
    return types[dtype].npy_code;
}

int hr_dtype_from_name(const char *name)
{
    for (int dtype = 0; hr_dtype_is_in_safetensors(dtype); dtype++) {
        if (strcmp(name, types[dtype].name) == 0) {
            return dtype;
        }
    }
    return -1;
}

bool hr_shape_bytes(const int64_t *shape, size_t rank, uint64_t bits, uint64_t *nbytes,
                    const char **fault)
{
    /* Zeros are left out, since array libraries refuse an empty shape whose strides overflow. */
    bool is_empty = bits == 0;
    uint64_t total = hr_max(bits, 1);
    *nbytes = 0;
    *fault = NULL;
    for (size_t i = 0; i < rank && *fault == NULL; i++) {
        is_empty |= shape[i] == 0;
        if (shape[i] < 0) {
            *fault = "its shape has a negative number";
        } else if (__builtin_mul_overflow(total, hr_max(shape[i], 1), &total)) {
            *fault = "its shape overflows 64 bits";
        }
    }
    if (*fault == NULL && !is_empty) {
        *nbytes = total / 8;
        *fault = total % 8 != 0 ? "its elements do not fill a whole number of bytes" : NULL;
    }
    return *fault == NULL;
}
