// Which rows a sequence has. The includer's parameters have `query_offsets` and `rows`.

struct Rows {
    uint first, count;
};

Rows rows_of(uint sequence, uint most) {
    if (p.query_offsets == 0) return Rows(sequence * most, most);
    const int first = int_at(p.query_offsets, sequence),
              end = int_at(p.query_offsets, sequence + 1);
    const bool is_valid =
        first >= 0 && first <= end && end <= int(p.rows) && end - first <= int(most);
    return Rows(first, is_valid ? end - first : 0);
}
