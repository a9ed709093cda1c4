#include "support/gpu.h"

#include <dlfcn.h>
#include <stdatomic.h>

static atomic_bool holding;

int gpu_start(void **state)
{
    (void)state;
    CUcontext context;
    assert_cuda(cuInit(0));
    assert_cuda(cuDevicePrimaryCtxRetain(&context, 0));
    assert_cuda(cuCtxSetCurrent(context));
    return 0;
}

const struct double_controls *find_double(void)
{
    static struct double_controls controls;
    *(void **)&controls.fail_call = dlsym(RTLD_DEFAULT, "double_fail");
    *(void **)&controls.failures = dlsym(RTLD_DEFAULT, "double_failures");
    *(void **)&controls.delay_copies = dlsym(RTLD_DEFAULT, "double_delay_copies");
    *(void **)&controls.count = dlsym(RTLD_DEFAULT, "double_count");
    return controls.fail_call != NULL ? &controls : NULL;
}

const struct double_controls *need_double(void)
{
    const struct double_controls *controls = find_double();
    SKIP_UNLESS(controls != NULL, "only the driver's double can be made to do this");
    return controls;
}

void gpu_restore(void)
{
    stream_release();
    const struct double_controls *controls = find_double();
    if (controls != NULL) {
        controls->fail_call(NULL, 0, 0, 0);
        controls->delay_copies(0);
    }
}

CUstream stream_create(unsigned flags)
{
    CUstream stream;
    assert_cuda(cuStreamCreate(&stream, flags));
    return stream;
}

static void wait_for_release(void *unused)
{
    (void)unused;
    while (holding) {
        usleep(200);
    }
}

void stream_hold(CUstream stream)
{
    holding = true;
    assert_cuda(cuLaunchHostFunc(stream, wait_for_release, NULL));
}

void stream_release(void)
{
    holding = false;
}

static void copy(void *destination, const void *source, size_t size)
{
    static _Thread_local CUstream stream;
    static _Thread_local unsigned long long stream_context_id;
    CUcontext context;
    unsigned long long id;
    assert_cuda(cuCtxGetCurrent(&context));
    assert_cuda(cuCtxGetId(context, &id));
    if (stream == NULL || id != stream_context_id) {
        stream = stream_create(CU_STREAM_NON_BLOCKING);
        stream_context_id = id;
    }
    assert_cuda(cuMemcpyAsync((CUdeviceptr)destination, (CUdeviceptr)source, size, stream));
    assert_cuda(cuStreamSynchronize(stream));
}

void memory_put(const struct memory *memory, const char *bytes)
{
    copy(memory->data, bytes, memory->size);
}

char *memory_snapshot(const struct memory *memory)
{
    char *bytes = malloc(memory->size);
    copy(bytes, memory->data, memory->size);
    return bytes;
}

void assert_memory_holds(const struct memory *memory, const char *bytes)
{
    char *actual = memory_snapshot(memory);
    assert_true(memcmp(actual, bytes, memory->size) == 0);
    free(actual);
}

static CUdeviceptr map_pieces(size_t size)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    assert_cuda(cuCtxGetDevice(&properties.location.id));
    CUdeviceptr address;
    assert_cuda(cuMemAddressReserve(&address, size + VMM_PIECE, 0, 0, 0));
    for (size_t at = 0; at < size; at += VMM_PIECE) {
        CUmemGenericAllocationHandle piece;
        assert_cuda(cuMemCreate(&piece, VMM_PIECE, &properties, 0));
        assert_cuda(cuMemMap(address + at, VMM_PIECE, 0, piece, 0));
        assert_cuda(cuMemRelease(piece));
    }
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    assert_cuda(cuMemSetAccess(address, size, &access, 1));
    return address;
}

struct memory memory_create(enum memory_kind kind, size_t size)
{
    struct memory memory = {.kind = kind, .size = size};
    char *bytes = random_bytes(size);
    CUdeviceptr address = 0;
    switch (kind) {
    case PAGEABLE:
        memory.data = bytes;
        return memory;
    case PINNED:
        assert_cuda(cuMemHostAlloc((void **)&memory.data, size, 0));
        break;
    case POOL:
        assert_cuda(cuMemAllocAsync(&address, size, NULL));
        assert_cuda(cuStreamSynchronize(NULL));
        break;
    case VMM:
        address = map_pieces(hr_align_up(size, VMM_PIECE));
        break;
    case MANAGED:
        assert_cuda(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
        break;
    default:
        assert_cuda(cuMemAlloc(&address, size));
    }
    if (kind != PINNED) {
        memory.data = (char *)address;
    }
    memory_put(&memory, bytes);
    free(bytes);
    return memory;
}

void memory_destroy(struct memory *memory)
{
    CUdeviceptr address = (CUdeviceptr)memory->data;
    if (memory->kind == PAGEABLE) {
        free(memory->data);
    } else if (memory->kind == PINNED) {
        assert_cuda(cuMemFreeHost(memory->data));
    } else if (memory->kind == VMM) {
        for (size_t at = 0; at < memory->size; at += VMM_PIECE) {
            assert_cuda(cuMemUnmap(address + at, VMM_PIECE));
        }
        assert_cuda(cuMemAddressFree(address, hr_align_up(memory->size, VMM_PIECE) + VMM_PIECE));
    } else {
        assert_cuda(cuMemFree(address));
    }
}
