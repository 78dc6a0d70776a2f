/* The quick decimal parser gives the bits that strtod and a cast give, above all next to the
 * boundaries at which f32 rounds the other way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "formats/number.h"
#include "random.h"

static bool agrees(const char *text) {
    tks_number number;
    const float wanted = (float)strtod(text, NULL);
    if (tks_parse_number((tks_span){text, strlen(text)}, &number) &&
        tks_float_bits(number.value) == tks_float_bits(wanted))
        return true;
    printf("%s gave %a, not %a\n", text, number.value, wanted);
    return false;
}

int main(void) {
    static const char *const edges[] = {"-0",      "0e999999999999", "1e-999999999999",
                                        "1.4e-45", "3.4028235e38",   "-3.5e38",
                                        "000.5",   "16777217",       "18446744073709551616"};
    for (size_t i = 0; i < sizeof edges / sizeof *edges; i++)
        if (!agrees(edges[i])) return EXIT_FAILURE;

    for (int i = 0; i < 100000; i++) {
        /* Half of them in the range of logits, which takes the quick path. */
        const uint32_t bits = i % 2 ? random_below(0x7f7fffff) : 0x3c000000 + random_below(1 << 27);
        const double low = tks_bits_float(bits), boundary = (low + tks_bits_float(bits + 1)) / 2;
        const int digits = (int)random_below(25);
        char text[80];
        snprintf(text, sizeof text, "%.*e", digits, boundary);
        if (!agrees(text)) return EXIT_FAILURE;
        snprintf(text, sizeof text, "%.*f", digits, -boundary);
        if (!agrees(text)) return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
