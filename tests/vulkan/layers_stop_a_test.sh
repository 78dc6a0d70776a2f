# layers_stop_a_test.sh ADOPTION_TESTS: a program that breaks a rule of Vulkan's cannot pass.
. "$(dirname "$0")/../expect.sh"

[ -n "${VK_INSTANCE_LAYERS:-}" ] || skip "there are no validation layers"
ulimit -c 0
expect 133 'VUID-vkDestroyDevice-device-' "$1" leak
