#include "ops/attention.h"

static const tks_advance_args defaults = {.batch = 1,
                                          .tokens = 1,
                                          .rows = TKS_DENSE,
                                          .slots_type = TKS_I32,
                                          .page_table_stride = TKS_DENSE};
static const tks_layout layout = {"tks_advance_args", &defaults, sizeof defaults,
                                  offsetof(tks_advance_args, batch)};

void tks_advance_init(tks_advance_args *args, size_t size) { tks_struct_init(&layout, args, size); }

static tks_status read_args(const tks_advance_args *given, tks_advance_args *args) {
    TKS_TRY(tks_struct_read(&layout, given, args));
    TKS_TRY(tks_resolve_rows(args->batch, args->tokens, &args->rows, TKS_ADVANCE_MAX_ROWS));
    TKS_TRY(tks_check_id_type("slots_type", args->slots_type));
    TKS_TRY(tks_check_range("ring", args->ring, 0, 1));
    TKS_TRY(tks_check_range("page_slots", args->page_slots, args->slots ? 1 : 0, TKS_MAX_ROWS));
    return tks_resolve_page_table(args->batch, args->page_slots ? args->page_slots : 1,
                                  args->page_table_width, &args->page_table_stride);
}

static tks_status check_pointers(const tks_advance_args *args) {
    const tks_operand operands[] = {
        TKS_OPERAND(args, lengths, args->batch > 0),
        TKS_OPERAND(args, new_lengths, false),
        TKS_OPERAND(args, positions, false),
        {"slots", args->slots, tks_type_size(args->slots_type), false},
        TKS_OPERAND(args, query_offsets, false),
        TKS_OPERAND(args, page_table, args->page_table_width > 0 && args->batch > 0),
    };
    TKS_TRY(TKS_CHECK_OPERANDS(operands));
    TKS_TRY(tks_check_distinct("positions", args->positions, "lengths", args->lengths));
    TKS_TRY(tks_check_distinct("positions", args->positions, "new_lengths", args->new_lengths));
    TKS_TRY(tks_check_distinct("slots", args->slots, "lengths", args->lengths));
    TKS_TRY(tks_check_distinct("slots", args->slots, "new_lengths", args->new_lengths));
    return tks_check_distinct("slots", args->slots, "positions", args->positions);
}

tks_status tks_advance_workspace(const tks_device *device, const tks_advance_args *args,
                                 size_t *bytes) {
    tks_advance_args checked;
    TKS_TRY(tks_check_query(device, bytes));
    TKS_TRY(TKS_CHECK_KERNEL(device, advance));
    TKS_TRY(read_args(args, &checked));
    *bytes = 0;
    return TKS_OK;
}

TKS_DEFINE_CALL(advance)

tks_status tks_advance(const tks_exec *exec, const tks_advance_args *args) {
    tks_exec on;
    tks_advance_args checked;
    TKS_TRY(tks_exec_read(exec, &on));
    TKS_TRY(TKS_CHECK_KERNEL(on.device, advance));
    TKS_TRY(read_args(args, &checked));
    TKS_TRY(
        tks_check_dense_rows(checked.query_offsets, checked.batch, checked.tokens, checked.rows));
    TKS_TRY(tks_check_table_width(checked.page_table, checked.page_table_width > 0));
    if (checked.batch == 0 && checked.rows == 0) return TKS_OK;
    TKS_TRY(check_pointers(&checked));
    return tks_submit(&on, call_advance, &checked, sizeof checked);
}
