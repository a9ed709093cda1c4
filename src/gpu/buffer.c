/* The public helpers of memory.h: devices, allocation and plain copies. */
#include "gpu/buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/text.h"
#include "base/thread.h"
#include "gpu/memory.h"

struct hr_buffer {
    void *data;
    size_t size;
    int device;
    struct hr_context *context; /* where it was allocated or pinned */
    struct hr_stock *stock;     /* where it goes back to, if anywhere */
};

/* More come back only if the caller has kept many, and then they are not needed. */
#define MAX_SPARES 4

struct hr_stock {
    pthread_mutex_t lock;
    unsigned fork_generation;
    int device;
    size_t size;
    bool is_closed;
    size_t users; /* its owner, and each buffer that is out */
    hr_buffer *spares[MAX_SPARES];
    size_t spare_count;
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
    if (hr_starts_with(text, prefix)) {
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

/* Called with the lock, which it drops. */
static void leave_stock(struct hr_stock *stock)
{
    bool is_last = --stock->users == 0;
    pthread_mutex_unlock(&stock->lock);
    if (is_last) {
        free(stock);
    }
}

/* Returns whether its stock has kept it. */
static bool hand_back(hr_buffer *buffer)
{
    struct hr_stock *stock = buffer->stock;
    if (stock == NULL || stock->fork_generation != hr_fork_generation()) {
        return false;
    }
    pthread_mutex_lock(&stock->lock);
    buffer->stock = NULL;
    bool is_kept = !stock->is_closed && stock->spare_count < MAX_SPARES;
    if (is_kept) {
        stock->spares[stock->spare_count++] = buffer;
    }
    leave_stock(stock);
    return is_kept;
}

void hr_buffer_free(hr_buffer *buffer)
{
    if (buffer == NULL || hand_back(buffer)) {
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
            hr_context_note_freed(buffer->context, buffer->size);
        }
        hr_context_leave(&scope);
    }
    if (buffer->device < 0) {
        hr_pages_unmap(buffer->data, buffer->size);
    }
    free(buffer);
}

struct hr_stock *hr_stock_new(int device, size_t size)
{
    struct hr_stock *stock = malloc(sizeof *stock);
    if (stock != NULL) {
        *stock = (struct hr_stock){.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .fork_generation = hr_fork_generation(),
                                   .device = device,
                                   .size = size,
                                   .users = 1};
    }
    return stock;
}

int hr_stock_take(struct hr_stock *stock, hr_buffer **buffer)
{
    pthread_mutex_lock(&stock->lock);
    *buffer = stock->spare_count > 0 ? stock->spares[--stock->spare_count] : NULL;
    pthread_mutex_unlock(&stock->lock);
    int rc = *buffer != NULL ? 0 : hr_buffer_alloc(stock->device, stock->size, buffer);
    if (*buffer != NULL) {
        pthread_mutex_lock(&stock->lock);
        (*buffer)->stock = stock;
        stock->users++;
        pthread_mutex_unlock(&stock->lock);
    }
    return rc;
}

void hr_stock_close(struct hr_stock *stock)
{
    if (stock == NULL || stock->fork_generation != hr_fork_generation()) {
        return;
    }
    hr_buffer *spares[MAX_SPARES];
    pthread_mutex_lock(&stock->lock);
    stock->is_closed = true;
    size_t count = stock->spare_count;
    memcpy((void *)spares, (const void *)stock->spares, sizeof spares);
    leave_stock(stock);
    for (size_t i = 0; i < count; i++) {
        hr_buffer_free(spares[i]);
    }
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
