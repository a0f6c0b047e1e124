#define _GNU_SOURCE

#include "vulkan.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { VK_ERROR_DEVICE_LOST = -4 };

typedef void (*Function)(void);
typedef Function (*Lookup)(void *, const char *);

static Function find_in_instance, find_in_device, create_instance, destroy_instance;
static Function submit, wait_until_idle, wait_for_semaphores, read_semaphore;
static int instances;
static long calls_left;
static const char *failed_call;

void plan_loss(long nth) {
    __atomic_store_n(&calls_left, nth, __ATOMIC_SEQ_CST);
    __atomic_store_n(&failed_call, NULL, __ATOMIC_SEQ_CST);
}

const char *lost_in(void) {
    return __atomic_load_n(&failed_call, __ATOMIC_SEQ_CST);
}

int open_instances(void) {
    return __atomic_load_n(&instances, __ATOMIC_SEQ_CST);
}

static int32_t our_create_instance(const void *info, const void *allocator, void **instance) {
    int32_t result = ((int32_t (*)(const void *, const void *, void **))create_instance)(info, allocator, instance);
    __atomic_add_fetch(&instances, result == 0, __ATOMIC_SEQ_CST);
    return result;
}

static void our_destroy_instance(void *instance, const void *allocator) {
    ((void (*)(void *, const void *))destroy_instance)(instance, allocator);
    __atomic_sub_fetch(&instances, 1, __ATOMIC_SEQ_CST);
}

static int fails(const char *call) {
    if (__atomic_sub_fetch(&calls_left, 1, __ATOMIC_SEQ_CST) == 0) {
        __atomic_store_n(&failed_call, call, __ATOMIC_SEQ_CST);
    }
    return lost_in() != NULL;
}

static int32_t our_wait_until_idle(void *queue) {
    return lost_in() != NULL ? VK_ERROR_DEVICE_LOST : ((int32_t (*)(void *))wait_until_idle)(queue);
}

/* It waits for the work. So the count of calls is steady, and buffers may be freed as soon as the device is lost. */
static int32_t our_submit(void *queue, uint32_t count, const void *work, void *fence) {
    if (fails("submitting")) {
        return VK_ERROR_DEVICE_LOST;
    }
    int32_t result = ((int32_t (*)(void *, uint32_t, const void *, void *))submit)(queue, count, work, fence);
    return result != 0 ? result : our_wait_until_idle(queue);
}

static int32_t our_wait_for_semaphores(void *device, const void *semaphores, uint64_t timeout) {
    if (fails("waiting")) {
        return VK_ERROR_DEVICE_LOST;
    }
    return ((int32_t (*)(void *, const void *, uint64_t))wait_for_semaphores)(device, semaphores, timeout);
}

static int32_t our_read_semaphore(void *device, void *semaphore, uint64_t *value) {
    if (fails("polling")) {
        return VK_ERROR_DEVICE_LOST;
    }
    return ((int32_t (*)(void *, void *, uint64_t *))read_semaphore)(device, semaphore, value);
}

static Function our_find_in_device(void *device, const char *name);

/* Ours in place of the function that was found, if we have one of that name. */
static Function swap(const char *name, Function found) {
    const struct {
        const char *name;
        Function *real, ours;
    } swaps[] = {
        {"vkGetDeviceProcAddr", &find_in_device, (Function)our_find_in_device},
        {"vkCreateInstance", &create_instance, (Function)our_create_instance},
        {"vkDestroyInstance", &destroy_instance, (Function)our_destroy_instance},
        {"vkQueueSubmit", &submit, (Function)our_submit},
        {"vkQueueWaitIdle", &wait_until_idle, (Function)our_wait_until_idle},
        {"vkWaitSemaphores", &wait_for_semaphores, (Function)our_wait_for_semaphores},
        {"vkGetSemaphoreCounterValue", &read_semaphore, (Function)our_read_semaphore},
    };
    for (size_t index = 0; found != NULL && index < sizeof swaps / sizeof *swaps; index++) {
        if (strcmp(name, swaps[index].name) == 0) {
            *swaps[index].real = found;
            return swaps[index].ours;
        }
    }
    return found;
}

static Function our_find_in_device(void *device, const char *name) {
    return swap(name, ((Lookup)find_in_device)(device, name));
}

Function vkGetInstanceProcAddr(void *instance, const char *name) {
    return swap(name, ((Lookup)find_in_instance)(instance, name));
}

/* Whoever opens the loader gets this program, and so the function above. */
void *dlopen(const char *path, int flags) {
    void *(*real)(const char *, int), *library;
    *(void **)&real = dlsym(RTLD_NEXT, "dlopen");
    library = real(path, flags);
    if (library == NULL || path == NULL || strcmp(path, "libvulkan.so.1") != 0) {
        return library;
    }
    *(void **)&find_in_instance = dlsym(library, "vkGetInstanceProcAddr");
    return real(NULL, flags);
}
