/* What a writer has noted about the values of a stripe or a stride. */
#ifndef HR_ORC_STATISTICS_H
#define HR_ORC_STATISTICS_H

#include "columnar/zone.h"
#include "formats/orc/metadata/footer.h"

/* The fields of a column's statistics. */
enum {
    HR_STATISTIC_COUNT = 1, /* of values, without nulls */
    HR_STATISTIC_INTEGERS = 2,
    HR_STATISTIC_FLOATS = 3,
    HR_STATISTIC_STRINGS = 4,
    HR_STATISTIC_BOOLEANS = 5,
    HR_STATISTIC_DECIMALS = 6,
    HR_STATISTIC_DATES = 7,
    HR_STATISTIC_BINARIES = 8,
    HR_STATISTIC_TIMESTAMPS = 9,
    HR_STATISTIC_HAS_NULL = 10,
    HR_STATISTIC_LISTS = 12,
};

/* Loads those of the stripes, once. If they are damaged they count as absent. */
int hr_orc_load_statistics(struct hr_data_file *file, struct hr_call *call);

/* False, with a record of zeros, unless they are loaded and sound. */
bool hr_orc_stripe_statistics(const struct hr_data_file *file, size_t stripe, uint32_t column,
                              struct hr_proto_record *statistics);

/*
 * Whether a column's values may belong to other rows than its index says, in a loaded stripe. The
 * C++ writer stores a member's value also where its struct is null, unless its caller has made the
 * member null too, and pyarrow does not always. Readers give that surplus to the rows that follow.
 */
bool hr_orc_may_shift(const struct hr_data_file *file, size_t stripe, uint32_t column);

/* The format's `zones`. */
int hr_orc_zones(struct hr_data_file *file, struct hr_call *call, size_t stripe, uint32_t field,
                 bool is_fine, struct hr_array *zones);

/* Sets those bounds that the file's writer can be trusted with. The zone has its type already. */
void hr_orc_find_bounds(const struct hr_orc_footer *footer, uint32_t column,
                        const struct hr_proto_record *statistics, struct hr_zone *zone);

#endif
