/* Makes a shader's arithmetic as strict as the device allows.
 *
 * The same-bits contract needs every variant of a shader to round alike, so the driver must neither
 * fuse nor reorder. GLSL can ask for that only variable by variable, and cannot ask for the modes
 * that only some devices have. So both are added to the SPIR-V when a pipeline is built. */
#ifndef TKS_VULKAN_SPIRV_H
#define TKS_VULKAN_SPIRV_H

#include "vulkan/launch.h"

/* Whether conversions to and from f16 then round to nearest and keep subnormals. */
bool tks_vk_has_exact_halves(const VkPhysicalDeviceFloatControlsProperties *floats);

/* Returns memory to free, or null if there is none. */
uint32_t *tks_vk_make_strict(const tks_vk_shader *shader,
                             const VkPhysicalDeviceFloatControlsProperties *floats, size_t *count);

#endif
