#include "formats/labels.h"
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tks_labels *labels;
    tks_set_error("%s", "");
    if (tks_labels_load(open_input(data, size), &labels) != TKS_OK) {
        require_printable(tks_last_error());
        return 0;
    }
    tks_labels_decode_tokens(labels);
    for (int64_t i = 0; i <= tks_labels_count(labels); i++)
        for (tks_span label = tks_label(labels, i); label.length;)
            require_printable(tks_show_next(&label, i % 2).text);
    tks_labels_free(labels);
    return 0;
}
