/* Byte-level BPE (from GPT-2) writes each byte as one visible character: those that are visible in
 * Latin-1 as themselves, and the other 68, in order, from U+0100 on. A space is thus U+0120.
 * SentencePiece writes a space as U+2581, and a lone byte as <0x0A>. */
#include "formats/spelling.h"

#include <ctype.h>
#include <stdlib.h>

#define BYTE_LEVEL_SPACE "\xc4\xa0"
#define SENTENCEPIECE_SPACE "\xe2\x96\x81"

/* Takes one character off the token, and gives its byte, or -1 if it has none. */
static int take_byte(tks_span *token) {
    uint32_t code;
    const size_t length = tks_utf8_decode(*token, &code);
    if (length == 0) return -1;
    *token = tks_span_after(*token, length);
    if (code < 0x100)
        return (code > 0x20 && code < 0x7f) || (code > 0xa0 && code != 0xad) ? (int)code : -1;
    if (code <= 0x120) return (int)code - 0x100;
    if (code <= 0x142) return (int)code - 0x121 + 0x7f;
    return code == 0x143 ? 0xad : -1;
}

static bool is_byte_level(tks_span token) {
    while (token.length)
        if (take_byte(&token) < 0) return false;
    return true;
}

void tks_spelling_vote(tks_spelling_votes *votes, tks_span token) {
    if (!is_byte_level(token))
        votes->not_byte_level++;
    else if (tks_span_starts_with(token, BYTE_LEVEL_SPACE))
        votes->byte_level++;
    votes->sentencepiece += tks_span_starts_with(token, SENTENCEPIECE_SPACE);
}

static size_t decode_sentencepiece(char *token, size_t length) {
    tks_span rest = {token, length};
    if (length == 6 && tks_span_starts_with(rest, "<0x") && isxdigit((unsigned char)token[3]) &&
        isxdigit((unsigned char)token[4]) && token[5] == '>') {
        token[0] = (char)strtol(token + 3, NULL, 16);
        return 1;
    }
    size_t decoded = 0;
    while (rest.length) {
        const bool space = tks_span_starts_with(rest, SENTENCEPIECE_SPACE);
        token[decoded++] = (char)(space ? ' ' : rest.bytes[0]);
        rest = tks_span_after(rest, space ? sizeof SENTENCEPIECE_SPACE - 1 : 1);
    }
    return decoded;
}

size_t tks_spelling_decode(const tks_spelling_votes *votes, char *token, size_t length) {
    if (votes->byte_level <= votes->not_byte_level)
        return votes->sentencepiece ? decode_sentencepiece(token, length) : length;
    tks_span rest = {token, length};
    if (!is_byte_level(rest)) return length;
    size_t decoded = 0;
    while (rest.length) token[decoded++] = (char)take_byte(&rest);
    return decoded;
}
