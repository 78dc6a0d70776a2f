/* Linked into every sanitized program. Vulkan's drivers keep a few allocations in globals, which
 * LeakSanitizer would take for leaks once the loader had unloaded them. */
__attribute__((visibility("default"))) int dlclose(void *library) { return 0; }
