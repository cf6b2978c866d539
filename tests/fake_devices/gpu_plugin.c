/* A TensorFlow PluggableDevice backed by host memory. It gives real TensorFlow GPUs with its real
 * allocator, on a machine that has none. They can hold and copy tensors, but run no kernels.
 *
 *   FAKE_GPU_COUNT   the number of devices (default 2)
 *   FAKE_GPU_MB      the memory of each (default 512), of which TensorFlow holds back 255
 *   FAKE_GPU_POOLED  0 for a device with its own allocator, which reports zeros for ever
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

static long setting(const char *name, long fallback) {
    const char *value = getenv(name);
    return value ? atol(value) : fallback;
}

/* Everything happens at once on this device, so most callbacks have nothing to do. */
static void do_nothing() {}
#define NOTHING ((void *)do_nothing)

/* Memory */

static void allocate(const SP_Device *device, uint64_t size, int64_t space,
                     SP_DeviceMemoryBase *memory) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    memory->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
    memory->opaque = address == MAP_FAILED ? NULL : address;
    memory->size = size;
}

static void deallocate(const SP_Device *device, SP_DeviceMemoryBase *memory) {
    if (memory->opaque && memory->size) munmap(memory->opaque, memory->size);
}

static void *allocate_on_host(const SP_Device *device, uint64_t size) {
    void *address;
    return posix_memalign(&address, 256, size) == 0 ? address : NULL;
}

static void deallocate_on_host(const SP_Device *device, void *address) { free(address); }

/* Claims success and fills in nothing, as tensorflow-metal 1.2.0 does. */
static TF_Bool get_allocator_stats(const SP_Device *device, SP_AllocatorStats *stats) { return 1; }

static TF_Bool get_memory_usage(const SP_Device *device, int64_t *available, int64_t *total) {
    *available = *total = setting("FAKE_GPU_MB", 512) << 20;
    return 1;
}

/* Copies */

static void copy_out(const SP_Device *device, void *to, const SP_DeviceMemoryBase *from,
                     uint64_t size, TF_Status *status) {
    memcpy(to, from->opaque, size);
}

static void copy_in(const SP_Device *device, SP_DeviceMemoryBase *to, const void *from,
                    uint64_t size, TF_Status *status) {
    memcpy(to->opaque, from, size);
}

static void copy_across(const SP_Device *device, SP_DeviceMemoryBase *to,
                        const SP_DeviceMemoryBase *from, uint64_t size, TF_Status *status) {
    memcpy(to->opaque, from->opaque, size);
}

static void enqueue_copy_out(const SP_Device *device, SP_Stream stream, void *to,
                             const SP_DeviceMemoryBase *from, uint64_t size, TF_Status *status) {
    copy_out(device, to, from, size, status);
}

static void enqueue_copy_in(const SP_Device *device, SP_Stream stream, SP_DeviceMemoryBase *to,
                            const void *from, uint64_t size, TF_Status *status) {
    copy_in(device, to, from, size, status);
}

static void enqueue_copy_across(const SP_Device *device, SP_Stream stream, SP_DeviceMemoryBase *to,
                                const SP_DeviceMemoryBase *from, uint64_t size, TF_Status *status) {
    copy_across(device, to, from, size, status);
}

static void enqueue_zeroing(const SP_Device *device, SP_Stream stream, SP_DeviceMemoryBase *memory,
                            uint64_t size, TF_Status *status) {
    memset(memory->opaque, 0, size);
}

/* Streams, events and timers, which need only be distinct */

static void create_handle(const SP_Device *device, void **handle, TF_Status *status) {
    *handle = malloc(1);
}

static void destroy_handle(const SP_Device *device, void *handle) { free(handle); }

static SE_EventStatus get_event_status(const SP_Device *device, SP_Event event) {
    return SE_EVENT_COMPLETE;
}

static TF_Bool enqueue_callback(const SP_Device *device, SP_Stream stream,
                                SE_StatusCallbackFn callback, void *argument) {
    TF_Status *status = TF_NewStatus();
    callback(argument, status);
    TF_DeleteStatus(status);
    return 1;
}

static uint64_t read_timer(SP_Timer timer) { return 0; }

/* The platform */

static void count_devices(const SP_Platform *platform, int *count, TF_Status *status) {
    *count = setting("FAKE_GPU_COUNT", 2);
}

static void create_device(const SP_Platform *platform, SE_CreateDeviceParams *params,
                          TF_Status *status) {
    params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
    params->device->ordinal = params->ordinal;
    params->device->hardware_name = "Fake GPU";
    params->device->pci_bus_id = params->ordinal == 0 ? "0000:3b:00.0" : "0000:5e:00.0";
}

static void create_device_functions(const SP_Platform *platform, SE_CreateDeviceFnsParams *params,
                                    TF_Status *status) {
    params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
}

static void create_timer_functions(const SP_Platform *platform, SP_TimerFns *functions,
                                   TF_Status *status) {
    functions->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
    functions->nanoseconds = read_timer;
}

static void create_stream_executor(const SP_Platform *platform,
                                   SE_CreateStreamExecutorParams *params, TF_Status *status) {
    *params->stream_executor = (SP_StreamExecutor){
        .struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE,
        .allocate = allocate,
        .deallocate = deallocate,
        .host_memory_allocate = allocate_on_host,
        .host_memory_deallocate = deallocate_on_host,
        .get_allocator_stats = get_allocator_stats,
        .device_memory_usage = get_memory_usage,
        .create_stream = (void *)create_handle,
        .destroy_stream = (void *)destroy_handle,
        .create_stream_dependency = NOTHING,
        .get_stream_status = NOTHING,
        .create_event = (void *)create_handle,
        .destroy_event = (void *)destroy_handle,
        .get_event_status = get_event_status,
        .record_event = NOTHING,
        .wait_for_event = NOTHING,
        .create_timer = (void *)create_handle,
        .destroy_timer = (void *)destroy_handle,
        .start_timer = NOTHING,
        .stop_timer = NOTHING,
        .memcpy_dtoh = enqueue_copy_out,
        .memcpy_htod = enqueue_copy_in,
        .memcpy_dtod = enqueue_copy_across,
        .sync_memcpy_dtoh = copy_out,
        .sync_memcpy_htod = copy_in,
        .sync_memcpy_dtod = copy_across,
        .block_host_for_event = NOTHING,
        .block_host_until_done = NOTHING,
        .synchronize_all_activity = NOTHING,
        .mem_zero = enqueue_zeroing,
        .memset = NOTHING,
        .memset32 = NOTHING,
        .host_callback = enqueue_callback,
    };
}

void SE_InitPlugin(SE_PlatformRegistrationParams *params, TF_Status *status) {
    *params->platform = (SP_Platform){
        .struct_size = SP_PLATFORM_STRUCT_SIZE,
        .name = "FAKE",
        .type = "GPU",
        .use_bfc_allocator = setting("FAKE_GPU_POOLED", 1),
    };
    *params->platform_fns = (SP_PlatformFns){
        .struct_size = SP_PLATFORM_FNS_STRUCT_SIZE,
        .get_device_count = count_devices,
        .create_device = create_device,
        .destroy_device = NOTHING,
        .create_device_fns = create_device_functions,
        .destroy_device_fns = NOTHING,
        .create_stream_executor = create_stream_executor,
        .destroy_stream_executor = NOTHING,
        .create_timer_fns = create_timer_functions,
        .destroy_timer_fns = NOTHING,
    };
    params->destroy_platform = NOTHING;
    params->destroy_platform_fns = NOTHING;
}
