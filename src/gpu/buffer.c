/* The public helpers of memory.h: devices, allocation and plain copies. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/pages.h"
#include "gpu/memory.h"
#include "headrace/memory.h"

struct hr_buffer {
    void *data;
    size_t size;
    int device;
    struct hr_context *context; /* where it was allocated or pinned */
};

static int check_gpu(int device)
{
    int count = 0;
    int rc = hr_driver_start();
    if (rc == 0) {
        rc = HR_CUDA(cuDeviceGetCount, &count);
    }
    if (rc == 0 && (device < 0 || device >= count)) {
        return hr_fail(HR_ERROR_GPU, ENODEV, "there is no GPU %d; CUDA sees %d", device, count);
    }
    return rc;
}

static int current_gpu(int *device)
{
    struct hr_context *context = NULL;
    int rc = check_gpu(0);
    if (rc == 0) {
        rc = hr_context_current(&context);
    }
    *device = context != NULL ? hr_context_device(context) : 0;
    return rc;
}

int hr_device_parse(const char *text, int *device)
{
    static const char prefix[] = "cuda:";
    if (text == NULL || strcmp(text, "cuda") == 0) {
        int rc = current_gpu(device);
        if (text != NULL || rc != -ENODEV) {
            return rc;
        }
    }
    if (text == NULL || strcmp(text, "cpu") == 0) {
        *device = HR_DEVICE_HOST;
        return 0;
    }
    if (strncmp(text, prefix, strlen(prefix)) == 0) {
        const char *digits = text + strlen(prefix);
        size_t length = strspn(digits, "0123456789");
        if (length > 0 && length < 9 && digits[length] == '\0') {
            *device = (int)strtol(digits, NULL, 10);
            return check_gpu(*device);
        }
    }
    return hr_fail_argument("the device must be cuda, cuda:N or cpu, not '%.64s'", text);
}

int hr_device_name(int device, char *name, size_t capacity)
{
    int rc = check_gpu(device);
    return rc < 0 ? rc : HR_CUDA(cuDeviceGetName, name, (int)hr_min(capacity, 256), device);
}

static int map_host(hr_buffer *buffer, int node)
{
    buffer->data = hr_pages_map(buffer->size, node);
    if (buffer->data == NULL) {
        return hr_fail(HR_ERROR_SYSTEM, ENOMEM, "there is no room for %zu bytes of host memory",
                       buffer->size);
    }
    return 0;
}

static int allocate_pinned(hr_buffer *buffer)
{
    int rc = map_host(buffer, hr_context_node(buffer->context));
    if (rc == 0) {
        hr_pages_touch(buffer->data, buffer->size);
        rc = HR_CUDA(cuMemHostRegister, buffer->data, buffer->size, CU_MEMHOSTREGISTER_PORTABLE);
        if (rc < 0) {
            hr_pages_unmap(buffer->data, buffer->size);
        }
    }
    return rc;
}

static int allocate_on_gpu(hr_buffer *buffer)
{
    CUdeviceptr pointer = 0;
    CUresult result = hr_cuda.cuMemAlloc(&pointer, buffer->size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        return hr_fail(HR_ERROR_GPU, ENOMEM, "GPU %d has no room for %zu bytes", buffer->device,
                       buffer->size);
    }
    buffer->data = (void *)(uintptr_t)pointer;
    return hr_cuda_check("cuMemAlloc", result);
}

static int allocate_with_cuda(hr_buffer *buffer)
{
    bool pinned = buffer->device == HR_DEVICE_PINNED;
    int gpu = buffer->device;
    int rc = pinned ? current_gpu(&gpu) : check_gpu(gpu);
    if (rc == 0) {
        rc = hr_context_of_device(gpu, &buffer->context);
    }
    struct hr_context_scope scope;
    if (rc == 0) {
        rc = hr_context_enter(buffer->context, &scope);
    }
    if (rc == 0) {
        rc = pinned ? allocate_pinned(buffer) : allocate_on_gpu(buffer);
        hr_context_leave(&scope);
    }
    return rc;
}

int hr_buffer_alloc(int device, size_t size, hr_buffer **allocated)
{
    *allocated = NULL;
    hr_buffer *buffer = calloc(1, sizeof *buffer);
    if (buffer == NULL) {
        return hr_fail_no_memory();
    }
    /* Even an empty buffer gets a real address, which array libraries insist on. */
    buffer->size = hr_max(size, 1);
    buffer->device = device;
    int rc = device == HR_DEVICE_HOST ? map_host(buffer, HR_ANY_NODE) : allocate_with_cuda(buffer);
    if (rc < 0) {
        free(buffer);
        return rc;
    }
    *allocated = buffer;
    return 0;
}

void *hr_buffer_data(const hr_buffer *buffer)
{
    return buffer->data;
}

void hr_buffer_free(hr_buffer *buffer)
{
    if (buffer == NULL) {
        return;
    }
    /* In a forked child, or after a reset, CUDA has already let go of it. */
    struct hr_context_scope scope;
    if (buffer->context != NULL && hr_driver_is_present() && hr_context_is_alive(buffer->context) &&
        hr_context_enter(buffer->context, &scope) == 0) {
        if (buffer->device == HR_DEVICE_PINNED) {
            hr_cuda.cuMemHostUnregister(buffer->data);
        } else {
            hr_cuda.cuMemFree(hr_device_pointer(buffer->data));
        }
        hr_context_leave(&scope);
    }
    if (buffer->device < 0) {
        hr_pages_unmap(buffer->data, buffer->size);
    }
    free(buffer);
}

static int copy_with_cuda(struct hr_context *context, void *destination, const void *source,
                          size_t size)
{
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    CUstream stream;
    rc = hr_context_stream(context, HR_STREAM_AFTER_LEGACY, &stream);
    if (rc == 0) {
        rc = HR_CUDA(cuMemcpyAsync, hr_device_pointer(destination), hr_device_pointer(source), size,
                     stream);
    }
    if (rc == 0) {
        rc = HR_CUDA(cuStreamSynchronize, stream);
    }
    hr_context_leave(&scope);
    return rc;
}

int hr_copy(void *destination, const void *source, size_t size)
{
    if (size == 0) {
        return 0;
    }
    if (destination == NULL || source == NULL) {
        return hr_fail_argument("hr_copy was given NULL");
    }
    struct hr_memory to;
    struct hr_memory from = {0};
    int rc = hr_memory_identify(destination, size, &to);
    if (rc == 0) {
        rc = hr_memory_identify(source, size, &from);
    }
    if (rc < 0) {
        return rc;
    }
    struct hr_context *context =
        to.kind == HR_MEMORY_GPU || from.context == NULL ? to.context : from.context;
    if (context != NULL) {
        return copy_with_cuda(context, destination, source, size);
    }
    memcpy(destination, source, size);
    return 0;
}
