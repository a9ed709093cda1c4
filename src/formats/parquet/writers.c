#include <string.h>

#include "formats/parquet/footer.h"

#define VERSION(major, minor, patch) (((((uint64_t)(major) << 20) | (minor)) << 20) | (patch))

/* A writer that gives no version counts as the oldest. */
static uint64_t parse_version(const char *text)
{
    uint64_t parts[3] = {0};
    for (size_t i = 0; i < HR_COUNT_OF(parts) && *text >= '0' && *text <= '9'; i++) {
        char *end;
        parts[i] = hr_min(strtoull(text, &end, 10), (1U << 20) - 1);
        text = end + (*end == '.');
    }
    return VERSION(parts[0], parts[1], parts[2]);
}

struct hr_writer_faults hr_parquet_writer_faults(struct hr_thrift_binary writer)
{
    char name[64] = "";
    if (writer.size > 0) {
        memcpy(name, writer.bytes, hr_min(writer.size, sizeof name - 1));
    }
    const char *number = strstr(name, " version ");
    uint64_t version = number != NULL ? parse_version(number + strlen(" version ")) : 0;
    name[strcspn(name, " ")] = '\0';

    bool is_java = strcmp(name, "parquet-mr") == 0;
    bool is_cpp = strcmp(name, "parquet-cpp") == 0; /* early releases of Arrow too */
    bool is_arrow = strcmp(name, "parquet-cpp-arrow") == 0;
    bool misorders_unsigned =
        (is_java && version < VERSION(1, 10, 0)) || (is_cpp && version < VERSION(1, 3, 0));
    return (struct hr_writer_faults){
        .omits_dictionary_header = is_java && version < VERSION(1, 2, 9),
        .clears_compressed_flag = is_cpp && version < VERSION(2, 0, 0),
        .misorders_unsigned = misorders_unsigned,
        .misorders_byte_decimals =
            misorders_unsigned || is_cpp || (is_arrow && version < VERSION(4, 0, 0)),
        .calls_all_lists_large = strcmp(name, "Polars") == 0,
    };
}
