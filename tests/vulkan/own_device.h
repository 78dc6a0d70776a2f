/* A Vulkan device and a command buffer, as a caller of tks_vulkan_adopt would have them. */
#ifndef TKS_TESTS_VULKAN_OWN_DEVICE_H
#define TKS_TESTS_VULKAN_OWN_DEVICE_H

#include <vulkan/vulkan.h>

#include "testing.h"

typedef struct own_device {
    tks_vulkan_args handles; /* its `features` are those that are enabled */
    VkCommandPool pool;
    VkCommandBuffer commands;
} own_device;

/* On the first physical device, with the required features and, if it is of Vulkan 1.3, these
 * optional ones. */
own_device own_device_create(uint32_t features);
void own_device_destroy(const own_device *own);

void own_device_begin(const own_device *own);
void own_device_end(const own_device *own);
/* Submits the command buffer, and waits. */
void own_device_run(const own_device *own);

/* Makes an adopted device the one under test, `on`. */
void adopt_for_test(const tks_vulkan_args *handles);
void close_after_test(void);

#endif
