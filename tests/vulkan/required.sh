# required.sh TOKSTEP: without a driver the Vulkan tests are skipped, unless they are required.
. "$(dirname "$0")/../expect.sh"
validated=$(dirname "$0")/validated.sh

export VK_ICD_FILENAMES=/nonexistent VK_DRIVER_FILES=/nonexistent
expect 77 'there is no Vulkan device' env TOKSTEP_REQUIRE_VULKAN=0 sh "$validated" "$1" true
expect 1 'there is no Vulkan device' env TOKSTEP_REQUIRE_VULKAN=1 sh "$validated" "$1" true
