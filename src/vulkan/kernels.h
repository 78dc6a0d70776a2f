/* Each operation's file fills in its entries of the table. The others stay null: unsupported. */
#ifndef TKS_VULKAN_KERNELS_H
#define TKS_VULKAN_KERNELS_H

#include "vulkan/launch.h"

void tks_vk_install_floor(tks_kernels *kernels);
void tks_vk_install_softmax(tks_kernels *kernels);
void tks_vk_install_topk(tks_kernels *kernels);
void tks_vk_install_sample(tks_kernels *kernels);
void tks_vk_install_route(tks_kernels *kernels);
void tks_vk_install_combine(tks_kernels *kernels);
void tks_vk_install_quantize(tks_kernels *kernels);
void tks_vk_install_weights(tks_kernels *kernels);
void tks_vk_install_matvec(tks_kernels *kernels);
void tks_vk_install_norm(tks_kernels *kernels);
void tks_vk_install_heads(tks_kernels *kernels);
void tks_vk_install_advance(tks_kernels *kernels);
void tks_vk_install_attention(tks_kernels *kernels);

static inline void tks_vk_install(tks_kernels *kernels) {
    tks_vk_install_floor(kernels);
    tks_vk_install_softmax(kernels);
    tks_vk_install_topk(kernels);
    tks_vk_install_sample(kernels);
    tks_vk_install_route(kernels);
    tks_vk_install_combine(kernels);
    tks_vk_install_quantize(kernels);
    tks_vk_install_weights(kernels);
    tks_vk_install_matvec(kernels);
    tks_vk_install_norm(kernels);
    tks_vk_install_heads(kernels);
    tks_vk_install_advance(kernels);
    tks_vk_install_attention(kernels);
}

#endif
