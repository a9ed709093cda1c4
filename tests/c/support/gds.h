/* A machine with GPUDirect Storage, as far as the library can tell: nvidia-fs and cuFile's double.
 */
#ifndef TESTS_SUPPORT_GDS_H
#define TESTS_SUPPORT_GDS_H

#include "double/cufile/control.h"
#include "support/gpu.h"

/* A group's setup and teardown. */
int gds_start(void **state);
int gds_stop(void **state);

/* As TEST, and the cuFile double is restored too. */
#define GDS_TEST(function) cmocka_unit_test_teardown(function, gds_restore)
int gds_restore(void **state);

#define BEHAVE(...) cufile_double_behave(&(struct cufile_behaviour){__VA_ARGS__})

ino_t inode_of(const struct sample *sample);

/* Reads all of the sample into the start of `memory`, and checks the bytes. */
hr_report read_and_verify(const struct sample *sample, const struct memory *memory);

#endif
