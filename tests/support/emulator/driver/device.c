/* Questions about devices. */
#include "driver.h"

CUresult check_device(CUdevice device) {
    REQUIRE(device >= 0 && device < settings.devices, INVALID_DEVICE, "no device %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    REQUIRE(count, INVALID_VALUE, "the result pointer is null");
    *count = settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER();
    REQUIRE(device, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ENTER();
    REQUIRE(name && size > 0, INVALID_VALUE, "there is no room for the name");
    TRY(check_device(device));
    snprintf(name, size, "Emulated GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER();
    REQUIRE(bytes, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(device));
    *bytes = settings.memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    ENTER();
    REQUIRE(can, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(device));
    TRY(check_device(peer));
    *can = device != peer;
    return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return settings.compute_capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return settings.compute_capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return settings.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return settings.memory_pools != 0;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2 * MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return MAX_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return WARP;
    default: return -1;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER();
    REQUIRE(value, INVALID_VALUE, "the result pointer is null");
    TRY(check_device(device));
    int found = attribute_value(attribute);
    REQUIRE(found >= 0, INVALID_VALUE, "attribute %d is not emulated", attribute);
    *value = found;
    return CUDA_SUCCESS;
}
