/* A program that was written for cuFile, with Headrace's front end linked in its place. */
#ifndef TESTS_SUPPORT_FRONT_H
#define TESTS_SUPPORT_FRONT_H

#include <fcntl.h>

#include <cufile.h>

#include "support/faults.h"
#include "support/gpu.h"

#define assert_gives(call, code) assert_int_equal((call).err, code)
#define assert_cufile(call) assert_gives(call, CU_FILE_SUCCESS)

#define FRONT_TEST(function) cmocka_unit_test_teardown(function, close_driver)

static inline int close_driver(void **state)
{
    while (cuFileUseCount() > 0) {
        assert_cufile(cuFileDriverClose());
    }
    return restore_defaults(state);
}

static inline CUfileError_t try_to_register(int fd, CUfileHandle_t *handle)
{
    CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = fd};
    return cuFileHandleRegister(handle, &description);
}

static inline CUfileHandle_t register_file(int fd)
{
    CUfileHandle_t handle = NULL;
    assert_cufile(try_to_register(fd, &handle));
    return handle;
}

#endif
