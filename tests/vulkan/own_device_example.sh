# own_device_example.sh EXAMPLE: examples/vulkan.c, whose logits are 1, -1, 2, 0 and 3.
. "$(dirname "$0")/../expect.sh"

expect 0 '^4 (0.636)  2 (0.234)  0 (0.086)$' "$1"
