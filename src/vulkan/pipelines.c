/* Builds a pipeline for each kernel on its first use, and keeps it. All share one layout: push
 * constants and no descriptors, since shaders reach memory by address. */
#include <stdio.h>
#include <stdlib.h>

#include "vulkan/gpu.h"
#include "vulkan/spirv.h"

typedef struct tks_vk_pipeline {
    struct tks_vk_pipeline *next;
    tks_vk_kernel kernel;
    VkPipeline handle;
} tks_vk_pipeline;

tks_status tks_vk_pipelines_open(tks_vk_gpu *gpu) {
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, TKS_VK_PARAMS_BYTES};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &range};
    return tks_vk_check(gpu->api.CreatePipelineLayout(gpu->device, &info, NULL, &gpu->layout),
                        "create a pipeline layout");
}

void tks_vk_pipelines_close(tks_vk_gpu *gpu) {
    for (int i = 0; i < TKS_VK_PIPELINE_LISTS; i++)
        for (tks_vk_pipeline *kept = gpu->pipelines[i], *next; kept; kept = next) {
            next = kept->next;
            gpu->api.DestroyPipeline(gpu->device, kept->handle, NULL);
            free(kept);
        }
    if (gpu->layout) gpu->api.DestroyPipelineLayout(gpu->device, gpu->layout, NULL);
}

static tks_status create_module(const tks_vk_gpu *gpu, const tks_vk_shader *shader,
                                VkShaderModule *module) {
    size_t count;
    uint32_t *words = tks_vk_make_strict(shader, &gpu->traits.floats, &count);
    if (!words) return tks_vk_out_of_memory();
    const VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = count * sizeof *words,
                                           .pCode = words};
    const VkResult result = gpu->api.CreateShaderModule(gpu->device, &info, NULL, module);
    free(words);
    return tks_vk_check(result, "load a shader");
}

static tks_status build(const tks_vk_gpu *gpu, const tks_vk_kernel *kernel, VkPipeline *pipeline) {
    enum { COUNT = FIRST_CONSTANT + TKS_VK_CONSTANTS };
    const tks_vk_traits *traits = &gpu->traits;
    uint32_t values[COUNT] = {[THREADS_CONSTANT] = kernel->threads,
                              [LANES_CONSTANT] = traits->lanes,
                              [SUBGROUP_CONSTANT] = traits->subgroup_size,
                              [FORM_CONSTANT] = kernel->form,
                              [SOFTWARE_CONSTANT] = traits->is_software,
                              [HALVES_CONSTANT] = tks_vk_has_exact_halves(&traits->floats)};
    memcpy(values + FIRST_CONSTANT, kernel->constants, sizeof kernel->constants);
    VkSpecializationMapEntry entries[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * (uint32_t)sizeof *values, sizeof *values};
    const VkSpecializationInfo constants = {COUNT, entries, sizeof values, values};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = traits->subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = gpu->layout};
    if (traits->features & TKS_VULKAN_SUBGROUP_SIZE_CONTROL) {
        info.stage.pNext = &size;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    TKS_TRY(create_module(gpu, kernel->shader, &info.stage.module));
    const VkResult result =
        gpu->api.CreateComputePipelines(gpu->device, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
    gpu->api.DestroyShaderModule(gpu->device, info.stage.module, NULL);
    char action[64];
    snprintf(action, sizeof action, "compile the shader %s", kernel->shader->name);
    return tks_vk_check(result, action);
}

static bool is_same(const tks_vk_kernel *a, const tks_vk_kernel *b) {
    return a->shader == b->shader && a->threads == b->threads && a->form == b->form &&
           memcmp(a->constants, b->constants, sizeof a->constants) == 0;
}

tks_status tks_vk_find_pipeline(tks_vk_gpu *gpu, const tks_vk_kernel *kernel,
                                VkPipeline *pipeline) {
    size_t hash = kernel->shader->count + kernel->form % 251;
    for (int i = 0; i < TKS_VK_CONSTANTS; i++) hash = 31 * hash + kernel->constants[i];
    tks_vk_pipeline **list = &gpu->pipelines[hash % TKS_VK_PIPELINE_LISTS];
    pthread_mutex_lock(&gpu->lock);
    tks_vk_pipeline *kept = *list;
    pthread_mutex_unlock(&gpu->lock);
    while (kept && !is_same(&kept->kernel, kernel)) kept = kept->next;
    if (kept) {
        *pipeline = kept->handle;
        return TKS_OK;
    }
    /* Other threads go on meanwhile. If two build the same, the list has it twice. */
    TKS_TRY(build(gpu, kernel, pipeline));
    kept = malloc(sizeof *kept);
    if (!kept) {
        gpu->api.DestroyPipeline(gpu->device, *pipeline, NULL);
        return tks_vk_out_of_memory();
    }
    pthread_mutex_lock(&gpu->lock);
    *kept = (tks_vk_pipeline){*list, *kernel, *pipeline};
    *list = kept;
    pthread_mutex_unlock(&gpu->lock);
    return TKS_OK;
}
