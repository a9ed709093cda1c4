#include "cufile/split.h"

#include "base/arith.h"
#include "cufile/platform.h"
#include "cufile/session.h"

/* As measured on 1.17 and 1.20: a remainder of up to this much gets no piece of its own. */
#define IGNORED_REMAINDER HR_MIB

#define MAX_SLICE (16 * HR_MIB)

static uint64_t number(bool is_open, CUFileSizeTConfigParameter_t parameter, const char *key)
{
    size_t value;
    if (is_open && hr_cufile.cuFileGetParameterSizeT(parameter, &value).err == CU_FILE_SUCCESS) {
        return value;
    }
    return hr_min(hr_cufile_config_number(&hr_gds_platform()->config, key), UINT32_MAX);
}

struct hr_split_rules hr_split_rules(void)
{
    struct hr_cufile_scope scope;
    bool is_open = hr_cufile_is_open() && hr_cufile.cuFileGetParameterSizeT != NULL &&
                   hr_cufile.cuFileGetParameterBool != NULL && hr_cufile_try_enter(&scope);
    bool is_parallel = hr_cufile_config_flag(&hr_gds_platform()->config, "execution.parallel_io");
    uint64_t threads =
        number(is_open, CUFILE_PARAM_EXECUTION_MAX_IO_THREADS, "execution.max_io_threads");
    uint64_t parallelism = number(is_open, CUFILE_PARAM_EXECUTION_MAX_REQUEST_PARALLELISM,
                                  "execution.max_request_parallelism");
    uint64_t threshold_kib = number(is_open, CUFILE_PARAM_EXECUTION_MIN_IO_THRESHOLD_SIZE_KB,
                                    "execution.min_io_threshold_size_kb");
    uint64_t slice_kib = number(is_open, CUFILE_PARAM_PROPERTIES_MAX_DIRECT_IO_SIZE_KB,
                                "properties.max_direct_io_size_kb");
    if (is_open) {
        hr_cufile.cuFileGetParameterBool(CUFILE_PARAM_EXECUTION_PARALLEL_IO, &is_parallel);
        hr_cufile_leave(&scope);
    }
    return (struct hr_split_rules){
        .parallelism = is_parallel ? hr_max(hr_min(threads, parallelism), 1) : 1,
        .threshold = hr_max(threshold_kib, 4) * HR_KIB,
        .slice_size = hr_clamp(slice_kib * HR_KIB, 64 * HR_KIB, MAX_SLICE),
    };
}

uint64_t hr_split_count(const struct hr_split_rules *rules, uint64_t size)
{
    uint64_t counted = size - hr_min(size, IGNORED_REMAINDER);
    return hr_clamp(hr_divide_up(counted, rules->threshold), 1, rules->parallelism);
}
